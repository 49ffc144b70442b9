import numpy as np
import servers

import tensorprep as tp


def test_smoke(cli, bucket, web):
    np.save("a.npy", np.arange(5))
    for server in (bucket, web):
        server.inject(servers.status(503), method="GET", times=1)
        assert tp.load(server.put("a.npy", "a.npy")).tolist() == [0, 1, 2, 3, 4]
        print(server.requests)
    assert bucket.keys() == ["a.npy"] and not bucket.unfinished_uploads()
