name: Install vbake
description: Installs a static vbake from a URL or a file, and can put it in the place of buildx.
inputs:
  from:
    description: >-
      The URL or path of the program, or of a folder that scripts/package wrote. A folder's URL ends
      in a slash.
    required: true
  sha256:
    description: The program's checksum. By default it is taken from SHA256SUMS beside the program.
    default: ""
  buildx:
    description: With `true`, `docker build`, `docker buildx` and `docker compose build` run vbake.
    default: "false"
runs:
  using: composite
  steps:
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/install.sh"'
      env:
        INPUT_FROM: ${{ inputs.from }}
        INPUT_SHA256: ${{ inputs.sha256 }}
        INPUT_BUILDX: ${{ inputs.buildx }}
