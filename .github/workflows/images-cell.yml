# One cell of images.yml. As a workflow of its own, it waits for no other cell's GPU.
name: One verified image

on:
  workflow_call:
    inputs:
      name: {type: string, required: true}
      cell: {type: string, required: true}
      smokes: {type: string, required: true}
      envsmith: {type: string, required: true}
      repository: {type: string, required: true}
      build-runner: {type: string, required: true}
      allow-cpu: {type: boolean, required: true}
      sign: {type: boolean, required: true}
    secrets:
      registry-user: {required: false}
      registry-password: {required: false}
      dockerhub-user: {required: false}
      dockerhub-token: {required: false}
      cosign-key: {required: false}
      cosign-password: {required: false}

permissions: {}

env:
  CELL: ${{ inputs.cell }}
  ENVSMITH_REQUIREMENT: ${{ inputs.envsmith }}
  REPOSITORY: ${{ inputs.repository }}
  ALLOW_CPU: ${{ inputs.allow-cpu || '' }}
  # A hosted runner is sure of only 14 GB, and these toolchains hold about as much again.
  MAKE_ROOM: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift
  # uv brings a Python for any Linux; setup-python has builds for Ubuntu alone.
  # On a runner that lasts, the login goes into the job's own folder, which is emptied afterwards.
  # A hosted one keeps its own settings, whose login frees it from Docker Hub's limit.
  SET_UP: |
    uv venv --quiet --no-config --no-project --python 3.12 "$RUNNER_TEMP/envsmith"
    uv pip install --quiet --no-config --python "$RUNNER_TEMP/envsmith" -- "$ENVSMITH_REQUIREMENT"
    echo "$RUNNER_TEMP/envsmith/bin" >>"$GITHUB_PATH"
    if [ "$RUNNER_ENVIRONMENT" != github-hosted ]; then
      export DOCKER_CONFIG="$RUNNER_TEMP/docker"
      echo "DOCKER_CONFIG=$DOCKER_CONFIG" >>"$GITHUB_ENV"
    fi
    if [ -n "${HUB_TOKEN:-}" ]; then
      docker login --username "$HUB_USER" --password-stdin <<<"$HUB_TOKEN"
    fi
    docker login --username "$LOGIN" --password-stdin -- "${REPOSITORY%%/*}" <<<"$PASSWORD"

jobs:
  build:
    runs-on: ${{ inputs.build-runner }}
    timeout-minutes: 360
    permissions:
      contents: read
      packages: write
    steps:
      - name: Make room
        if: ${{ runner.environment == 'github-hosted' }}
        run: bash -euc "$MAKE_ROOM"
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          enable-cache: false
      - name: Install envsmith and log in
        env:
          LOGIN: ${{ secrets.registry-user || github.actor }}
          PASSWORD: ${{ secrets.registry-password || github.token }}
          HUB_USER: ${{ secrets.dockerhub-user }}
          HUB_TOKEN: ${{ secrets.dockerhub-token }}
        run: bash -euc "$SET_UP"
      - uses: actions/download-artifact@v4
        with:
          name: ${{ inputs.name }}-plan
          path: envsmith-plan
      - run: envsmith matrix build --dir envsmith-plan -- "$CELL"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: ${{ inputs.name }}-result.${{ inputs.cell }}.build
          path: envsmith-plan/results/${{ inputs.cell }}.build.json
          overwrite: true

  smoke:
    name: smoke on ${{ matrix.gpu }}
    needs: build
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(inputs.smokes) }}
    runs-on: ${{ inputs.allow-cpu && inputs.build-runner || matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
      packages: read
    steps:
      - name: Make room
        if: ${{ runner.environment == 'github-hosted' }}
        run: bash -euc "$MAKE_ROOM"
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          enable-cache: false
      - name: Install envsmith and log in
        env:
          LOGIN: ${{ secrets.registry-user || github.actor }}
          PASSWORD: ${{ secrets.registry-password || github.token }}
        run: bash -euc "$SET_UP"
      - uses: actions/download-artifact@v4
        with:
          name: ${{ inputs.name }}-plan
          path: envsmith-plan
      - uses: actions/download-artifact@v4
        with:
          pattern: ${{ inputs.name }}-result.${{ inputs.cell }}.*
          path: envsmith-plan/results
          merge-multiple: true
      # exec, so that a cancelled job's signal reaches envsmith, which removes the container.
      - run: exec envsmith matrix smoke --dir envsmith-plan --arch "$ARCH" ${ALLOW_CPU:+--allow-cpu} -- "$CELL"
        env:
          ARCH: ${{ matrix.arch }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: ${{ inputs.name }}-result.${{ inputs.cell }}.smoke-${{ matrix.arch }}
          path: envsmith-plan/results/${{ inputs.cell }}.smoke-${{ matrix.arch }}.json
          overwrite: true

  publish:
    needs: smoke
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          enable-cache: false
      - name: Install envsmith and log in
        env:
          LOGIN: ${{ secrets.registry-user || github.actor }}
          PASSWORD: ${{ secrets.registry-password || github.token }}
        run: bash -euc "$SET_UP"
      - uses: actions/download-artifact@v4
        with:
          name: ${{ inputs.name }}-plan
          path: envsmith-plan
      - uses: actions/download-artifact@v4
        with:
          pattern: ${{ inputs.name }}-result.${{ inputs.cell }}.*
          path: envsmith-plan/results
          merge-multiple: true
      - if: ${{ inputs.sign }}
        uses: sigstore/cosign-installer@v3
      - name: Attest, sign and tag
        env:
          SIGN: ${{ inputs.sign && (secrets.cosign-key != '' && 'env://COSIGN_KEY' || 'keyless') || '' }}
          COSIGN_KEY: ${{ secrets.cosign-key }}
          COSIGN_PASSWORD: ${{ secrets.cosign-password }}
        run: envsmith matrix publish --dir envsmith-plan ${ALLOW_CPU:+--allow-cpu} ${SIGN:+"--sign=$SIGN"} -- "$CELL"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: ${{ inputs.name }}-result.${{ inputs.cell }}.publish
          path: envsmith-plan/results/${{ inputs.cell }}.publish.json
          overwrite: true
