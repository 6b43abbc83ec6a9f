# shellcheck shell=sh
# For each file named, prints the kind, name and version of the package that installed it, or `-`.

system=$(sed -n 's/^ID=//p' /etc/os-release 2>/dev/null | tr -d "\"'")

# conda and pip list each package's files in the folder that they install to.
in_environment() {
  root=$1
  while root=${root%/*} && [ -n "$root" ]; do
    file=${1#"$root"/}
    if list=$(grep -lsF "$file," "$root"/*.dist-info/RECORD); [ -n "$list" ]; then
      echo "$list" | sed -n '1s|.*/\([^/]*\)-\([^/-]*\)\.dist-info/RECORD$|pypi \1 \2|p'
      return
    elif list=$(grep -lsF "\"$file\"" "$root"/conda-meta/*.json); [ -n "$list" ]; then
      echo "$list" | sed -n '1s|.*/\([^/]*\)-\([^/-]*\)-[^/-]*\.json$|conda \1 \2|p'
      return
    fi
  done
}

# Where /lib is a link to /usr/lib, dpkg may know the file by either name.
in_dpkg() {
  owner=$(dpkg-query -S "$1" "${1#/usr}" 2>/dev/null | sed -n '/^diversion /!{s/[:,]\{1\} .*//p;q;}')
  [ -z "$owner" ] || dpkg-query -W -f "deb/${system:-debian} \${Package} \${Version}\n" "$owner"
}

in_rpm() {
  if owner=$(rpm -qf --qf "rpm/${system:-redhat} %{NAME} %{VERSION}-%{RELEASE}\n" "$1" 2>/dev/null); then
    echo "$owner"
  fi
}

for path; do
  { in_environment "$path"; in_dpkg "$path"; in_rpm "$path"; echo -; } | sed -n 1p
done
