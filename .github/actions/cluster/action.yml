name: etcdconform cluster
description: Start a multi-member etcd cluster for the rest of the job, in which later steps can inject faults

inputs:
  etcd:
    description: The etcd to start, such as a version, an executable or a release archive. Empty is an error
    default: embedded
  members:
    description: From 1 to 9
    default: "3"
  config:
    description: A Pod manifest, configuration file, environment file or unit whose settings the members get
  plaintext:
    description: Serve clients without TLS
    default: "false"
  client-port:
    description: The first member's client port, such as 2379. By default a free one
  export:
    description: Export the ETCDCTL_* variables. Set it to false to give etcdctl the outputs as flags, because it refuses to get both
    default: "true"
  tools:
    description: Put the etcdctl and etcdutl of that etcd on PATH
    default: "false"
  mirror:
    description: The base URL of a mirror of etcd's releases
  program:
    description: An etcdconform executable to use. By default it is downloaded if this action is at a release tag, and otherwise built with the go on PATH

outputs:
  endpoints:
    description: The members' client URLs, separated by commas
    value: ${{ steps.up.outputs.endpoints }}
  cacert:
    description: The file of the authority that signed the members' certificates
    value: ${{ steps.up.outputs.cacert }}
  cert:
    description: The file of a client certificate
    value: ${{ steps.up.outputs.cert }}
  key:
    description: The file of that certificate's key
    value: ${{ steps.up.outputs.key }}
  control:
    description: The value of ETCDCONFORM_CONTROL with which "etcdconform fault" acts on this cluster
    value: ${{ steps.up.outputs.control }}
  pid:
    description: The process that holds the cluster. Ending it ends the cluster
    value: ${{ steps.up.outputs.pid }}
  log:
    description: A file that says why, should a member die
    value: ${{ steps.up.outputs.log }}

runs:
  using: composite
  steps:
    - id: locate
      shell: bash
      env:
        INPUT_CACHE_KEY: ${{ inputs.etcd }} ${{ inputs.tools }}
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
    - id: up
      shell: bash
      env:
        INPUT_ETCD: ${{ inputs.etcd }}
        INPUT_MEMBERS: ${{ inputs.members }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_PLAINTEXT: ${{ inputs.plaintext }}
        INPUT_CLIENT_PORT: ${{ inputs.client-port }}
        INPUT_EXPORT: ${{ inputs.export }}
        INPUT_TOOLS: ${{ inputs.tools }}
        INPUT_MIRROR: ${{ inputs.mirror }}
        INPUT_PROGRAM: ${{ inputs.program }}
      run: '"$GITHUB_ACTION_PATH/../../../scripts/action.sh" cluster'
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
