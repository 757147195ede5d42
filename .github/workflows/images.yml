# Plans a matrix file, proves each cell on its GPU, and tags only those that pass.
# docs/ci.md shows how to call it. Every value reaches a shell through a variable.
name: Verified images

on:
  workflow_call:
    inputs:
      envsmith:
        description: What pip installs envsmith from, such as a git URL pinned to a commit.
        type: string
        required: true
      file:
        description: The matrix file.
        type: string
        default: envsmith-matrix.yaml
      name:
        description: Begins the names of its artifacts. Two calls in one run need two names.
        type: string
        default: envsmith
      repository:
        description: Where the images go, with the registry's host.
        type: string
        required: true
      build-runner:
        description: The label of the runners that build. They need Docker and 25 GB of disk. Hosted ones are cleared first.
        type: string
        default: ubuntu-latest
      allow-cpu:
        description: Smoke on the build runners, and publish with tags that end in -cpu.
        type: boolean
        default: false
      sign:
        description: Sign with cosign-key, or else keyless, which writes to Sigstore's public log.
        type: boolean
        default: true
    secrets:
      registry-user:
        description: By default the actor, for GitHub's registry.
      registry-password:
        description: By default the job's token. One line, or GitHub masks parts of the plan.
      dockerhub-user:
        description: For self-hosted build runners, which share Docker Hub's limit on pulls of the base.
      dockerhub-token:
        description: That user's access token.
      cosign-key:
        description: A private key from `cosign generate-key-pair`.
      cosign-password:
        description: Its password.

permissions: {}

env:
  ENVSMITH_REQUIREMENT: ${{ inputs.envsmith }}
  REPOSITORY: ${{ inputs.repository }}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
      packages: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      count: ${{ steps.plan.outputs.count }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install envsmith and log in
        env:
          LOGIN: ${{ secrets.registry-user || github.actor }}
          PASSWORD: ${{ secrets.registry-password || github.token }}
        run: |
          pip install --quiet -- "$ENVSMITH_REQUIREMENT"
          docker login --username "$LOGIN" --password-stdin -- "${REPOSITORY%%/*}" <<<"$PASSWORD"
      - id: plan
        env:
          FILE: ${{ inputs.file }}
          ALLOW_CPU: ${{ inputs.allow-cpu || '' }}
          SIGN: ${{ inputs.sign || '' }}
          GITHUB_TOKEN: ${{ github.token }}
        run: >-
          envsmith matrix plan --dir envsmith-plan --repository "$REPOSITORY" --github-output "$GITHUB_OUTPUT"
          ${ALLOW_CPU:+--allow-cpu} ${SIGN:+--signed} -- "$FILE"
      # A combination that could not be locked fails the step above, and the others go on.
      - if: ${{ !cancelled() && steps.plan.outputs.count != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: ${{ inputs.name }}-plan
          path: envsmith-plan
          overwrite: true

  cell:
    name: ${{ matrix.name }}
    needs: plan
    if: ${{ !cancelled() && needs.plan.outputs.count != '' && needs.plan.outputs.count != '0' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    permissions:
      contents: read
      packages: write
      id-token: write
    uses: ./.github/workflows/images-cell.yml
    with:
      name: ${{ inputs.name }}
      cell: ${{ matrix.name }}
      smokes: ${{ toJSON(matrix.smokes) }}
      envsmith: ${{ inputs.envsmith }}
      repository: ${{ inputs.repository }}
      build-runner: ${{ inputs.build-runner }}
      allow-cpu: ${{ inputs.allow-cpu }}
      sign: ${{ inputs.sign }}
    secrets:
      registry-user: ${{ secrets.registry-user }}
      registry-password: ${{ secrets.registry-password }}
      dockerhub-user: ${{ secrets.dockerhub-user }}
      dockerhub-token: ${{ secrets.dockerhub-token }}
      cosign-key: ${{ secrets.cosign-key }}
      cosign-password: ${{ secrets.cosign-password }}

  summary:
    needs: [plan, cell]
    if: ${{ !cancelled() && needs.plan.outputs.count != '' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --quiet -- "$ENVSMITH_REQUIREMENT"
      - uses: actions/download-artifact@v4
        with:
          name: ${{ inputs.name }}-plan
          path: envsmith-plan
      - uses: actions/download-artifact@v4
        with:
          pattern: ${{ inputs.name }}-result.*
          path: envsmith-plan/results
          merge-multiple: true
      - run: envsmith matrix report --dir envsmith-plan --junit junit.xml --markdown "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: ${{ inputs.name }}-junit
          path: junit.xml
          overwrite: true
