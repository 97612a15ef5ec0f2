# bash completion for stoker. Where the program offers nothing, bash offers files.
_stoker() {
    mapfile -t COMPREPLY < <("$1" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _stoker stoker
