# shellcheck shell=bash
# What the presets conda, libcxx and aarch64 need. Source it after common.sh.

# The newest compiler and libraries, in build-conda/env. Delete build-conda to get newer ones.
prepare_conda() {
  local prefix=$root/build-conda/env conda
  if [[ ! -d $prefix/conda-meta ]]; then
    if ! conda=$(type -P micromamba || type -P mamba || type -P conda); then
      say "This needs micromamba, mamba or conda on the PATH"
      exit 2
    fi
    say "Installing conda-forge's compiler and libraries into $prefix"
    # shellcheck disable=SC2046 # One word for each package.
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      $(packages_for conda "${build_packages[@]}" libgtest-dev libopenmpi-dev libpcre2-dev) >&2
  fi
  export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix CXX=$prefix/bin/g++
}

# Version 16 is the oldest that will do, and Xcode 15 has its libc++. Debian 13 has only newer ones.
prepare_libcxx() {
  local version=-16
  ! grep -qs '^1[3-9]' /etc/debian_version || version=
  install_missing "${test_packages[@]}" "clang$version" "libc++$version-dev" "libc++abi$version-dev"
}

# Debian's arm64 libraries are unpacked into build-aarch64/sysroot, so the system's stay as they are.
prepare_aarch64() {
  local folder=$root/build-aarch64 archive
  install_missing g++-aarch64-linux-gnu qemu-user cmake ninja-build pkg-config dataset-fashion-mnist
  [[ ! -d $folder/sysroot ]] || return 0
  say "Unpacking the arm64 libraries into $folder/sysroot"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
             -o Dir::State="$folder/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$folder/apt"
             -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
  mkdir -p "$folder"/apt/{lists,archives}/partial
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --download-only --no-install-recommends "${library_packages[@]}" \
    libgtest-dev libpcre2-dev >&2
  for archive in "$folder"/apt/archives/*.deb; do
    dpkg-deb --extract "$archive" "$folder/apt/sysroot"
  done
  # A link to an absolute path would lead out of the folder.
  find "$folder/apt/sysroot" -lname '/*' -exec sh -c \
    'ln -sfnr "$0$(readlink "$1")" "$1"' "$folder/apt/sysroot" {} \;
  mv "$folder/apt/sysroot" "$folder"
  rm -r "$folder/apt"
}
