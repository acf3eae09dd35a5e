name: modelviz
description: Check the shapes and dtypes of neural networks, and annotate the lines at fault.
branding:
  icon: layers
  color: blue

inputs:
  paths:
    description: >-
      Model files, Python files and folders, one to a line. By default, the models that [tool.modelviz] lists in
      pyproject.toml, or else the whole working directory.
    default: ""
  strict:
    description: Whether warnings and unchecked nodes fail too (true or false). By default, as pyproject.toml says.
    default: ""
  ignore:
    description: Codes to leave out, separated by commas or line breaks.
    default: ""
  extras:
    description: Extras to install, separated by commas (onnx, keras, torch, transformers). A project's PyTorch modules need torch.
    default: ""
  working-directory:
    description: Where to run the check.
    default: "."

runs:
  using: composite
  # Inputs reach the scripts only through the environment, where their text can't become code.
  steps:
    - name: Install modelviz
      shell: bash
      env:
        ACTION_PATH: ${{ github.action_path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        python -m pip install --quiet --disable-pip-version-check "$ACTION_PATH${EXTRAS:+[$EXTRAS]}"

    - name: Check the models
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PATHS: ${{ inputs.paths }}
        STRICT: ${{ inputs.strict }}
        IGNORE: ${{ inputs.ignore }}
      run: |
        arguments=(--format github "--ignore=$IGNORE")
        case "$STRICT" in
          true) arguments+=(--strict) ;;
          false) arguments+=(--no-strict) ;;
          "") ;;
          *) echo "::error title=modelviz::strict must be true or false"; exit 2 ;;
        esac
        arguments+=(--)
        while read -r path; do
          if [ -n "$path" ]; then arguments+=("$path"); fi
        done <<< "$PATHS"
        modelviz check "${arguments[@]}"
