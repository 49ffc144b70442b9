# From a tokenized corpus in Parquet to rows of one length, for training a language model.
vars: {corpus: tokens.parquet, method: wrap, size: 32, end: 50256}
input: ${corpus}
steps:
  - keep: input_ids
  - split: {counts: [-1, 10], parts: [train, val]}    # before packing, so that no document is in both parts
  - cast: uint16                                      # refuses a token that does not fit
  - pack: {method: "${method}", size: "${size}", end: "${end}", positions: position_ids}
output: out/packed_tokens/{split}.npz
