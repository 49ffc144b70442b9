# A GitHub Actions workflow, for .github/workflows/. It expects tensorprep in requirements.txt.
name: data
on:
  schedule:
    - cron: "0 3 * * *"
  workflow_dispatch:
jobs:
  prepare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install -r requirements.txt
      # With the record and the outputs restored, only what changed is redone. New file times cost only a hash.
      - uses: actions/cache@v4
        with:
          path: |
            .tensorprep
            build
          key: data-${{ github.run_id }}
          restore-keys: data-
      - run: tensorprep run nightly.yaml --jobs 2 --keep-going --report report.json
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: report, path: report.json}
