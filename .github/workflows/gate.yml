# A release gate for other workflows to call: shards on several machines, and one verdict. docs/ci.md has an example.
name: gate

on:
  workflow_call:
    inputs:
      etcd:
        description: The etcd to test. Paths are relative to the caller's checkout
        type: string
        required: true
      artifact:
        description: An artifact of this run to download into the directory "subject" first
        type: string
      from:
        description: The etcd to upgrade from
        type: string
      to:
        description: The etcd to upgrade to
        type: string
      profile:
        description: smoke, conformance or release
        type: string
        default: release
      config:
        description: A configuration whose settings the members get
        type: string
      waivers:
        description: A file of failures to accept as known
        type: string
      strict:
        description: Count known defects and waived failures as failures
        type: boolean
        default: false
      shards:
        description: A JSON list of the numbers from 1 to the number of machines
        type: string
        default: "[1, 2, 3]"
      report:
        description: The name of the report's artifact, unique in the workflow run
        type: string
        default: etcdconform-report
      args:
        description: Further arguments of "etcdconform run", one a line and without quotes
        type: string
      mirror:
        description: The base URL of a mirror of etcd's releases. Give one that has credentials as the secret of this name
        type: string
      runs-on:
        description: The runner's label, or a JSON list of labels
        type: string
        default: ubuntu-latest
      harness-ref:
        description: The tag or commit of etcdconform to test with. The default is that of this workflow file
        type: string
      harness-repository:
        description: Where to get etcdconform. The default is the repository of this workflow file
        type: string
    secrets:
      mirror:
        description: The base URL of a mirror of etcd's releases, with credentials
    outputs:
      verdict:
        description: pass, fail or incomplete
        value: ${{ jobs.verdict.outputs.verdict }}

permissions:
  contents: read

jobs:
  shard:
    runs-on: ${{ startsWith(inputs.runs-on, '[') && fromJSON(inputs.runs-on) || inputs.runs-on }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(inputs.shards) }}
    steps:
      # GitHub accepts an empty value for these.
      - name: The inputs etcd, profile and report must not be empty
        if: ${{ !(inputs.etcd && inputs.profile && inputs.report) }}
        run: exit 2
      - &check-harness-ref
        name: This server does not tell a workflow its own commit, so give harness-ref and harness-repository
        if: ${{ !((inputs.harness-ref || job.workflow_sha) && (inputs.harness-repository || job.workflow_repository)) }}
        run: exit 2
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - &check-out-harness
        uses: actions/checkout@v7
        with:
          repository: ${{ inputs.harness-repository || job.workflow_repository }}
          ref: ${{ inputs.harness-ref || job.workflow_sha }}
          path: .etcdconform
          persist-credentials: false
      - &identify-harness
        name: Tell the action which release it is
        shell: bash
        env:
          REPOSITORY: ${{ inputs.harness-repository || job.workflow_repository }}
          REF: ${{ inputs.harness-ref || job.workflow_ref }}
        run: echo "ETCDCONFORM_ACTION_SOURCE=$REPOSITORY@${REF##*@}" >>"$GITHUB_ENV"
      - &set-up-go
        uses: actions/setup-go@v7
        with:
          go-version-file: .etcdconform/go.mod
          cache: false
      - if: inputs.artifact
        uses: actions/download-artifact@v8
        with:
          name: ${{ inputs.artifact }}
          path: subject
      - id: gate
        uses: ./.etcdconform/.github/actions/gate
        # The last step decides whether this job fails.
        continue-on-error: true
        with:
          etcd: ${{ inputs.etcd }}
          from: ${{ inputs.from }}
          to: ${{ inputs.to }}
          profile: ${{ inputs.profile }}
          config: ${{ inputs.config }}
          waivers: ${{ inputs.waivers }}
          strict: ${{ inputs.strict }}
          args: ${{ inputs.args }}
          mirror: ${{ secrets.mirror || inputs.mirror }}
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
          seed: ${{ github.run_id }}
          out: ${{ runner.temp }}/etcdconform-report
          # The upload is a step of its own, so that continue-on-error does not hide its failure.
          artifact: ""
      - if: steps.gate.outputs.report
        uses: actions/upload-artifact@v7
        with:
          name: ${{ inputs.report }}-shard-${{ matrix.shard }}
          path: ${{ steps.gate.outputs.report }}
          if-no-files-found: error
          overwrite: true
      - name: No spec of the shard failed or had an error
        shell: bash
        env:
          INPUT_REPORT: ${{ steps.gate.outputs.report }}
        run: .etcdconform/scripts/action.sh check-shard

  verdict:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ${{ startsWith(inputs.runs-on, '[') && fromJSON(inputs.runs-on) || inputs.runs-on }}
    timeout-minutes: 20
    outputs:
      verdict: ${{ steps.merge.outputs.verdict }}
    steps:
      - *check-harness-ref
      - *check-out-harness
      - *identify-harness
      - *set-up-go
      - id: locate
        shell: bash
        run: .etcdconform/scripts/action.sh locate
      - uses: actions/cache/restore@v6
        with:
          path: ${{ steps.locate.outputs.path }}
          key: ${{ steps.locate.outputs.key }}
          restore-keys: ${{ steps.locate.outputs.prefix }}
      - uses: actions/download-artifact@v8
        with:
          pattern: ${{ inputs.report }}-shard-*
          path: ${{ runner.temp }}/shards
      - id: merge
        shell: bash
        env:
          INPUT_SHARDS: ${{ runner.temp }}/shards
          INPUT_SHARD_RESULT: ${{ needs.shard.result }}
          INPUT_OUT: ${{ runner.temp }}/etcdconform-report
        run: .etcdconform/scripts/action.sh merge
      - if: always() && steps.merge.outputs.verdict
        uses: actions/upload-artifact@v7
        with:
          name: ${{ inputs.report }}
          path: ${{ runner.temp }}/etcdconform-report
          overwrite: true
