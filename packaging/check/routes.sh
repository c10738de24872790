#!/bin/bash
# routes.sh CHECKOUT TARBALL [ROUTE...]
# Installs Weir by each route (the tarball, the Debian package, a clone) into a scratch folder, and uses it there.
# All is built from copies, unoptimised, with an empty environment, and never as root. The clone has only
# what is committed.
# shellcheck disable=SC2317 # the routes are called by name
set -euo pipefail
checkout=$(realpath "$1") tarball=$(realpath "$2")
scratch=$(mktemp -d /tmp/weir-install-XXXXXX)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT

as_user() {
	local drop=()
	[ "$UID" != 0 ] || drop=(setpriv --reuid=65534 --regid=65534 --clear-groups)
	"${drop[@]}" env -i PATH=/usr/local/bin:/usr/bin:/bin HOME="$scratch/home" PYTHON="${PYTHON:-python3}" "$@"
}

# distcheck builds from a read-only copy, installs, runs installcheck, uninstalls and cleans. The tests are built only.
from_tarball() {
	cd "$scratch/tarball"
	as_user ./configure
	as_user make -j2 distcheck TESTS= DISTCHECK_CONFIGURE_FLAGS=CFLAGS=-O0
}

from_package() {
	cd "$scratch/package/source"
	as_user DEB_BUILD_OPTIONS='noopt noautodbgsym parallel=2' dpkg-buildpackage -b --no-sign
	cd ..
	rm -rf source
	local version usr=$PWD/root/usr libdir
	version=$(dpkg-deb --field weir_*.deb Version)
	[ "weir-$version.tar.gz" = "${tarball##*/}" ] || { echo "debian/changelog says $version" && false; }
	as_user dpkg-deb --extract weir_*.deb root
	libdir=$usr/lib/$(dpkg-architecture -q DEB_HOST_MULTIARCH)
	as_user LD_LIBRARY_PATH="$libdir" PKG_CONFIG_SYSROOT_DIR="$PWD/root" PYTHONPATH="$usr/lib/python3/dist-packages" \
		bash "$scratch/check/installed.sh" "$usr/bin" "$libdir" "$usr/share/man" "$usr/share/doc/weir"
}

from_clone() {
	local prefix=$scratch/home/.local
	cd "$scratch/clone/source"
	as_user autoreconf -fi
	as_user ./configure --prefix="$prefix" CFLAGS=-O0
	as_user make -j2
	as_user make install
	cd ..
	mv source/client/python python
	rm -rf source
	local use=(bash "$scratch/check/installed.sh" "$prefix"/{bin,lib,share/man,share/doc/weir})
	as_user "${use[@]}"
	[ "$UID" != 0 ] || env -u LD_LIBRARY_PATH -u PYTHONPATH PYTHON_SOURCE="$PWD/python" "${use[@]}"
}

mkdir -p "$scratch"/{home,tarball,package/source}
tar -xf "$tarball" --strip-components=1 -C "$scratch/tarball"
tar -xf "$tarball" --strip-components=1 -C "$scratch/package/source"
cp -R "$scratch/tarball/packaging/check" "$scratch"
routes=(tarball package)

if [ -e "$checkout/.git" ]; then
	routes+=(clone)
	git clone -q "file://$checkout" "$scratch/clone/source"
	# The tests are not run here, so nothing else would notice that one of their files was left out.
	left_out=$(git -C "$checkout" ls-files -- ':!.*' ':!ruff.toml' | while read -r file; do
		[ -e "$scratch/tarball/$file" ] || echo "$file"
	done)
	if [ -n "$left_out" ]; then
		printf 'The tarball lacks these; add them to EXTRA_DIST:\n%s\n' "$left_out" >&2
		exit 1
	fi
else
	echo "SKIP: clone, as $checkout is not a git checkout"
fi
[ $# = 2 ] || routes=("${@:3}")
[ "$UID" != 0 ] || chown -R 65534:65534 "$scratch"

declare -A pids
for route in "${routes[@]}"; do
	"from_$route" >"$scratch/$route.log" 2>&1 &
	pids[$route]=$!
done
status=0
for route in "${routes[@]}"; do
	if wait "${pids[$route]}"; then
		echo "PASS: $route"
	else
		tail -n 40 "$scratch/$route.log"
		echo "FAIL: $route"
		status=1
	fi
done
exit $status
