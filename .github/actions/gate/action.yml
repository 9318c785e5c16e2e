name: etcdconform gate
description: Test an etcd on real multi-member TLS clusters, and upload the report

inputs:
  etcd:
    description: The etcd to test, such as a version, an executable, a release archive, image:REF or embedded. Empty is an error, unless args has --endpoints
    required: true
  from:
    description: The etcd to upgrade from. Default the pinned patch of the minor below
  to:
    description: The etcd to upgrade to. Default the pinned patch of the minor above
  profile:
    description: smoke, conformance or release
    default: conformance
  suite:
    description: Only these suites, separated by commas
  config:
    description: A Pod manifest, configuration file, environment file or unit whose settings the members get
  waivers:
    description: A file of failures to accept as known
  strict:
    description: Count known defects and waived failures as failures
    default: "false"
  shard:
    description: Only part I of N, written I/N
  seed:
    description: The seed of every random choice. Default random
  args:
    description: Further arguments of "etcdconform run", one a line and without quotes
  out:
    description: The output directory of the report
    default: etcdconform-report
  artifact:
    description: The name under which the report is uploaded, unique in the workflow run. Empty uploads nothing
    default: etcdconform-report
  mirror:
    description: The base URL of a mirror of etcd's releases
  program:
    description: An etcdconform executable to use. By default it is downloaded if this action is at a release tag, and otherwise built with the go on PATH

outputs:
  verdict:
    description: pass, fail or incomplete. Empty if the inputs were unusable
    value: ${{ steps.run.outputs.verdict }}
  report:
    description: The directory that holds this run's report. Empty if this run wrote none
    value: ${{ steps.collect.outputs.report }}

runs:
  using: composite
  steps:
    - id: locate
      shell: bash
      env:
        INPUT_CACHE_KEY: ${{ inputs.etcd }} ${{ inputs.from }} ${{ inputs.to }} ${{ inputs.profile }} ${{ inputs.suite }} ${{ inputs.shard }}
      run: '"$GITHUB_ACTION_PATH/../../../scripts/action.sh" locate'
    - id: restore
      if: steps.locate.outputs.restore
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.locate.outputs.path }}
        key: ${{ steps.locate.outputs.key }}
        restore-keys: |
          ${{ steps.locate.outputs.key }}
          ${{ steps.locate.outputs.prefix }}
    - id: run
      shell: bash
      env:
        INPUT_ETCD: ${{ inputs.etcd }}
        INPUT_FROM: ${{ inputs.from }}
        INPUT_TO: ${{ inputs.to }}
        INPUT_PROFILE: ${{ inputs.profile }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_WAIVERS: ${{ inputs.waivers }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_SEED: ${{ inputs.seed }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_OUT: ${{ inputs.out }}
        INPUT_MIRROR: ${{ inputs.mirror }}
        INPUT_PROGRAM: ${{ inputs.program }}
      run: 'exec "$GITHUB_ACTION_PATH/../../../scripts/action.sh" gate'
    - id: collect
      if: always()
      shell: bash
      env:
        INPUT_OUT: ${{ inputs.out }}
        INPUT_VERDICT: ${{ steps.run.outputs.verdict }}
        INPUT_PREVIOUS: ${{ steps.run.outputs.previous }}
      run: '"$GITHUB_ACTION_PATH/../../../scripts/action.sh" collect'
    - if: always() && inputs.artifact && steps.collect.outputs.report
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        # By name, since the directory may hold the user's files too.
        path: |
          ${{ inputs.out }}/report.json
          ${{ inputs.out }}/report.html
          ${{ inputs.out }}/junit.xml
          ${{ inputs.out }}/summary.md
          ${{ inputs.out }}/evidence
        overwrite: true
    # actions/cache itself saves only after a successful job, and loses its key in a nested action.
    - id: save-key
      if: ${{ !cancelled() && steps.locate.outputs.key }}
      shell: bash
      env:
        INPUT_KEY: ${{ steps.locate.outputs.key }}
        INPUT_INITIAL_CONTENTS: ${{ steps.locate.outputs.contents }}
        INPUT_RESTORED_KEY: ${{ steps.restore.outputs.cache-matched-key }}
      run: '"$GITHUB_ACTION_PATH/../../../scripts/action.sh" save-key'
    - if: ${{ !cancelled() && steps.save-key.outputs.key }}
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.locate.outputs.path }}
        key: ${{ steps.save-key.outputs.key }}
