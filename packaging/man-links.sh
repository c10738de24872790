#!/bin/sh
# man-links.sh install|uninstall MANDIR PAGE...
# Links each other name in a page's NAME section to the page, so that man finds it with no index.
set -eu
action=$1 mandir=$2
shift 2

for page; do
	file=${page##*/}
	section=${file##*.}
	awk '$1 == ".Sh" { naming = $2 == "NAME" } naming && $1 == ".Nm" { sub(/,$/, "", $2); print $2 }' "$page" |
		while read -r name; do
			link=$mandir/man$section/$name.$section
			if [ -f "$link" ] && [ ! -L "$link" ]; then
				continue
			elif [ "$action" = install ]; then
				ln -sf "$file" "$link"
			else
				rm -f "$link"
			fi
		done
done
