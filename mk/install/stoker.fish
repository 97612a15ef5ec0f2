# fish completion for stoker. Where the program offers nothing, fish offers files.
function __stoker_offer
    set -l before (commandline -opc)
    set -l typed (commandline -ct)
    set -l offered ($before[1] --complete $before[2..] "$typed" 2>/dev/null)
    if set -q offered[1]
        printf '%s\n' $offered
    else
        __fish_complete_path "$typed"
    end
end
complete -c stoker -f -a '(__stoker_offer)'
