# Measures new releases each week, and opens a pull request with their rows.
# The repository must have "Allow GitHub Actions to create and approve pull requests" switched on.
name: Refresh the matrix

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

concurrency: refresh-matrix

jobs:
  refresh:
    runs-on: ubuntu-latest
    # The fingerprints record Debian 12's C and C++ runtimes.
    container: python:3.11-bookworm
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - name: Measure
        run: |
          pip install --editable .
          envsmith matrix refresh --write matrices > "$RUNNER_TEMP/rows.yaml"
          python scripts/fingerprints.py
          {
            echo 'Measured from the wheels. Nothing was built: run benchmarks/stacks.py on each new torch.'
            echo '```yaml'
            cat "$RUNNER_TEMP/rows.yaml"
            echo '```'
          } > pull-request.md
      - uses: peter-evans/create-pull-request@v7
        with:
          add-paths: matrices
          branch: refresh-matrix
          commit-message: Add new releases to the matrix
          title: Add new releases to the matrix
          body-path: pull-request.md
