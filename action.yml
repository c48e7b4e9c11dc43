name: kernelyard audit
description: Check, without running them, that wheels and conda packages import wherever they promise to.

inputs:
  paths:
    description: Packages or folders of them, one on each line.
    default: dist
  arguments:
    description: More arguments of `kernelyard audit`, one on each line, such as --resolve.
    default: ""
  sarif:
    description: A file to write the findings to, for code scanning.
    default: ""

runs:
  using: composite
  steps:
    - name: Audit
      shell: bash
      # Inputs reach the script as variables, and so are never read as code.
      env:
        PATHS: ${{ inputs.paths }}
        ARGUMENTS: ${{ inputs.arguments }}
        SARIF: ${{ inputs.sarif }}
      run: |
        bin="$RUNNER_TEMP/kernelyard/bin"
        if [ "$RUNNER_OS" = Windows ]; then bin="$RUNNER_TEMP/kernelyard/Scripts"; fi
        if [ ! -d "$bin" ]; then
          "$(command -v python || command -v python3)" -m venv "$RUNNER_TEMP/kernelyard"
          "$bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
        fi
        words=(audit --format github)
        if [ -n "$SARIF" ]; then words+=("--sarif-file=$SARIF"); fi
        while IFS= read -r word; do
          word="${word%$'\r'}"
          if [ -n "$word" ]; then words+=("$word"); fi
        done <<< "$ARGUMENTS"$'\n--\n'"$PATHS"
        "$bin/kernelyard" "${words[@]}"
