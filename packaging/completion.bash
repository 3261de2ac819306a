# shellcheck shell=bash
# Completion for bash, and for zsh after `autoload bashcompinit && bashcompinit`. It reads the help,
# so it knows what the installed command does.

_tandem() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} choices=
    local tandem=${COMP_WORDS[0]}
    if ((COMP_CWORD == 1)); then
        choices=$("$tandem" --help | sed -n '1,/^MODEL/s/^  \([a-z-]*\).*/\1/p')
    elif [[ $word == -* ]]; then
        choices=$("$tandem" help "${COMP_WORDS[1]}" | sed -n 's/^  \(--[a-z-]*\).*/\1/p')
    else
        case $before in
        --device | --draft-device) choices="auto cpu cuda vulkan opencl" ;;
        --schedule) choices="auto device-only split pipeline stride: overlap apex" ;;
        --quantize) choices="q8_0 q4_0" ;;
        --kv-type) choices="f16 q8_0" ;;
        esac
    fi
    # shellcheck disable=SC2207 # zsh has no mapfile, and the words have no spaces
    COMPREPLY=($(compgen -W "$choices" -- "$word"))
}

complete -o default -F _tandem tandem
