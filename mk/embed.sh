#!/bin/sh
# Prints the C source of base/embedded.h's table, for the files named.
set -eu
echo '#include "base/embedded.h"'
echo 'const embedded_file embedded_files[] = {'
for file in "$@"; do
    echo "{\"$file\","
    od -An -v -tx1 "$file" | sed 's/ /\\x/g; s/.*/"&"/'
    echo '},'
done
echo '{0, 0}};'
