# shellcheck shell=bash
# Completion for bash, and for zsh after `autoload bashcompinit && bashcompinit`. It reads the help,
# so it knows what the installed command does.

# The downloaded models that start with $2. The shell splits words at colons, and replaces only what
# follows the last. compgen expands its list, so a name with an odd character is left out.
_tandem_downloads() {
    local names kept=${2%"${2##*:}"} name
    [[ ${COMP_WORDBREAKS-} == *:* ]] || kept=
    names=$("$1" list 2>/dev/null | sed -nE 's/.*(gguf|safetensors) +(hf:[[:alnum:]_./:@-]+)$/\2/p')
    COMPREPLY=()
    for name in $(compgen -W "$names" -- "$2"); do COMPREPLY+=("${name#"$kept"}"); done
}

_tandem() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} choices=
    local tandem=${COMP_WORDS[0]} typed=${COMP_LINE-}
    typed=${typed:0:${COMP_POINT-0}}
    typed=${typed##* }
    if ((COMP_CWORD == 1)) || [[ $before == help ]]; then
        choices=$("$tandem" --help | sed -n '1,/^MODEL/s/^  \([a-z-]*\).*/\1/p')
    elif [[ $word == -* ]]; then
        choices=$("$tandem" help "${COMP_WORDS[1]}" | sed -n 's/^  \(--[a-z-]*\).*/\1/p')
    elif [[ $typed == hf:* || ${COMP_WORDS[1]} == rm ]]; then
        _tandem_downloads "$tandem" "$typed"
        return
    else
        case $before in
        --device | --draft-device | --against) choices="auto cpu cuda vulkan opencl" ;;
        --schedule) choices="auto device-only split pipeline stride: overlap apex" ;;
        --draft) choices="auto none lookup mtp" ;;
        --quantize) choices="q8_0 q4_0" ;;
        --prompt-cache) compopt -o dirnames +o default 2>/dev/null ;;
        --kv-type) choices="f16 q8_0" ;;
        esac
    fi
    # shellcheck disable=SC2207 # zsh has no mapfile, and the words have no spaces
    COMPREPLY=($(compgen -W "$choices" -- "$word"))
}

complete -o default -F _tandem tandem
