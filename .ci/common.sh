# Shared by the scripts in this folder.

export LABRC_DATA="${LABRC_DATA:-../shared/datasets}" LABRC_NO_SKIPS=1
unset PYTHONDONTWRITEBYTECODE # the tests start hundreds of programs, which would each compile their libraries anew
QT_PACKAGES=(libgl1 libglib2.0-0 libfontconfig1 libdbus-1-3 libxkbcommon0 fonts-dejavu-core)

# Takes the names of packages and apt-get's options. It needs root only if a package is missing.
install_debian_packages() {
    local word names=() sudo=
    for word in "$@"; do [[ $word == -* ]] || names+=("$word"); done
    dpkg -s "${names[@]}" >/dev/null 2>&1 && return
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"
}
