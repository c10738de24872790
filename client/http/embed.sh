#!/bin/sh
# Prints C that defines a struct asset for each file named.
set -eu

echo '#include "client/http/assets.h"'
for file; do
	name=$(basename "$file" | tr . _)
	bytes=$(od -An -v -tu1 "$file")
	echo "static const unsigned char ${name}[] = {"
	echo "$bytes" | sed 's/[0-9][0-9]*/&,/g'
	echo "};"
	echo "const struct asset asset_$name = { $name, sizeof($name) };"
done
