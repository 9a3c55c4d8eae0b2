# shellcheck shell=bash
# Completion for tshardctl, tshardd and tshard-agent. Commands and options come from the program's
# own --help, and names from the cluster. Where it has nothing to offer, bash offers files.

_tshard_help() {
    ARGP_HELP_FMT=rmargin=4000 "$@" --help 2>/dev/null
}

_tshard_commands() {
    sed -n '/^Commands:$/,/^$/s/^  \([a-z-]*\) .*/\1/p' <<<"$1"
}

# _tshard_argument HELP OPTION prints what the help calls the option's argument, if it takes one.
_tshard_argument() {
    [[ $2 =~ ^--?[a-z][a-z_-]*$ ]] &&
        sed -En "s/^ +($2, --[a-z_-]+|(-., )?$2)=([^ ]+).*/\3/p" <<<"$1"
}

# _tshard_names KIND PROGRAM [OPTION...] asks the cluster, briefly. A name is any client's text, so
# only those that the shell takes as they are get offered.
_tshard_names() {
    timeout 2 "${@:2}" "$1" list --json 2>/dev/null </dev/null |
        LC_ALL=C grep -o '[^\\]"name": *"[A-Za-z0-9_][A-Za-z0-9_./+-]*"' | cut -d '"' -f 4
}

# _tshard_offers WORD... prints all that may follow the words but the last, which is being typed.
_tshard_offers() {
    local program=${1/#\~/$HOME} typed=${*: -1} path=() access=() arguments=0 help word option=
    help=$(_tshard_help "$program")
    for word in "${@:2:$# - 2}"; do
        if [[ -n $option ]]; then
            word=$option=$word option=
        elif [[ $word == -- ]]; then
            return
        elif [[ $word == -* ]]; then
            [[ -z $(_tshard_argument "$help" "$word") ]] || option=$word
        elif _tshard_commands "$help" | grep -qxF -- "$word"; then
            path+=("$word")
            help=$(_tshard_help "$program" "${path[@]}")
        else
            arguments=$((arguments + 1))
        fi
        case $word in --daemon=* | --keys=* | --insecure) access+=("${word/=\~/=$HOME}") ;; esac
    done

    [[ $typed != --*=* ]] || option=${typed%%=*}
    if [[ $option == --pass ]]; then
        printf '%s\n' syntax graph placement steps fusion
    elif [[ -n $option ]]; then
        [[ $(_tshard_argument "$help" "$option") != GROUP ]] ||
            _tshard_names group "$program" "${access[@]}"
    elif [[ $typed == -* ]]; then
        sed -En 's/^ {2,6}(-., )?(--[a-z_-]+).*/\2/p' <<<"$help"
    else
        case "${path[*]}:$arguments" in
        get:* | save:[1-9]* | "tensor "*) _tshard_names tensor "$program" "${access[@]}" ;;
        "group show:0" | "group delete:0") _tshard_names group "$program" "${access[@]}" ;;
        "node list:"*) ;;
        "node "*:0) _tshard_names node "$program" "${access[@]}" ;;
        *) _tshard_commands "$help" ;;
        esac
    fi
}

_tshard() {
    local line=${COMP_LINE:0:COMP_POINT} words offer
    # Not COMP_WORDS, which is cut at the "=" of an option and the ":" of an endpoint.
    read -ra words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=("")
    COMPREPLY=()
    while read -r offer; do
        [[ $offer != "${words[-1]#--*=}"* ]] || COMPREPLY+=("$offer")
    done < <(_tshard_offers "${words[@]}")
}

complete -o default -F _tshard tshardctl tshardd tshard-agent
