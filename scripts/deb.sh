#!/usr/bin/env bash
# Packages a finished build for $PG_CONFIG's server, and prints the package's path.
set -euo pipefail
. scripts/common.sh

major=$(major_of "$PG_CONFIG")
[ "$("$PG_CONFIG" --bindir)" = "/usr/lib/postgresql/$major/bin" ] ||
    die "a package needs a server that Debian's tools installed; set PG_CONFIG to /usr/lib/postgresql/$major/bin/pg_config"
need_packages dpkg-dev
package=postgresql-$major-waitaccum
version=$(sed -n "s/^default_version = '\(.*\)'/\1/p" pg_waitaccum.control)
maintainer="${DEBFULLNAME:-The pg_waitaccum authors} <${DEBEMAIL:-packages@pg-waitaccum.invalid}>"
work=$TARGET/deb/$major
root=$work/debian/$package
docs=$root/usr/share/doc/$package

umask 022
rm -rf "$work"
DESTDIR=$root scripts/install.sh
binaries=("$root/usr/lib/postgresql/$major"/{bin/pg_waitaccum_check,lib/pg_waitaccum.so})
strip --strip-unneeded --remove-section=.comment "${binaries[@]}"
chmod 644 "${binaries[1]}"
install -D -m 644 -t "$docs" README.md CHANGELOG.md
install -D -m 644 -t "$docs/docs" docs/*
install -D -m 644 -t "$docs/monitoring" monitoring/*
{
    cat LICENSE
    printf '\nThe programs also contain these Rust libraries. /usr/share/common-licenses/Apache-2.0 has that licence.\n\n'
    cargo tree --locked --package pg_waitaccum --package waitaccum-patch --edges normal,no-proc-macro --prefix none \
        --format '{p}: {l}' | grep -v -e '(' -e '^$' | sort -u
} >"$docs/copyright"
printf '%s (%s) unstable; urgency=medium\n\n  * Build of pg_waitaccum %s.\n\n -- %s  %s\n' \
    "$package" "$version" "$version" "$maintainer" "$(date -R -r pg_waitaccum.control)" | gzip -9n >"$docs/changelog.gz"

cd "$work"
mkdir "$root/DEBIAN"
printf 'Source: %s\n\nPackage: %s\nArchitecture: any\n' "$package" "$package" >debian/control
libraries=$(dpkg-shlibdeps -O --warnings=0 "${binaries[@]}" | sed 's/^shlibs:Depends=//')
cat >"$root/DEBIAN/control" <<END
Package: $package
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: $maintainer
Installed-Size: $(du -ks "$root/usr" | cut -f 1)
Depends: postgresql-$major, $libraries
Section: database
Priority: optional
Description: exact wait-event accounting for PostgreSQL $major
 pg_waitaccum counts and times every wait of a stock PostgreSQL server: by
 event, process, statement and phase, with history and a report.
END
(cd "$root" && find usr -type f -exec md5sum {} +) >"$root/DEBIAN/md5sums"
file=$TARGET/${package}_${version}_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group --build "$root" "$file" >/dev/null
echo "$file"
