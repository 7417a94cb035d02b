# shellcheck shell=bash disable=SC2034
# What the scripts share. Source it. Like scripts/run, scripts/test and python/test, it must run in
# the bash 3.2 of macOS.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}

# Debian's packages, by what needs them. packages.txt has their names elsewhere.
library_packages=(libtbb-dev libhwy-dev libspdlog-dev libeigen3-dev nlohmann-json3-dev zlib1g-dev
                  libzip-dev)
build_packages=(g++ cmake ninja-build pkg-config "${library_packages[@]}")
test_packages=("${build_packages[@]}" libgtest-dev libopenmpi-dev openmpi-bin qemu-user git
               valgrind dataset-fashion-mnist libpcre2-dev)
sanitizer_packages=("${build_packages[@]}" libgtest-dev clang libclang-rt-dev llvm python3)
lint_packages=("${test_packages[@]}" clang clang-format clang-tidy libclang-rt-dev shellcheck
               python3-dev python3-venv)

say() { printf '==> %s\n' "$*" >&2; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# packages_for MANAGER PACKAGE...: the names that brew, dnf or conda has for Debian's packages.
packages_for() {
  awk -v manager="$1" -v wanted=" ${*:2} " '
    $1 == "apt" { for (i = 2; i <= NF; ++i) if ($i == manager) column = i }
    index(wanted, " " $1 " ") && $column != "-" && !seen[$column]++ { printf " %s", $column }
  ' "$root/scripts/packages.txt"
}

# print_install_commands PACKAGE...: for each package manager that is here, or else for all.
print_install_commands() {
  local manager managers names
  managers=$(type -P brew dnf conda mamba micromamba) || [[ -n $managers ]] || managers='brew dnf conda'
  say "This system has no apt. If the next step fails, install what it lacks with one of:"
  for manager in $managers; do
    case ${manager##*/} in
      brew) names=$(packages_for brew "$@") manager='brew install' ;;
      dnf) names=$(packages_for dnf "$@") manager='sudo dnf install' ;;
      *) names=$(packages_for conda "$@") manager="${manager##*/} install -c conda-forge" ;;
    esac
    [[ -z $names ]] || printf '      %s%s\n' "$manager" "$names" >&2
  done
}

# install_missing PACKAGE...
install_missing() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    print_install_commands "$@"
    # The build looks in a conda environment only if told, as it is for one that has our libraries.
    if [[ -n ${CONDA_PREFIX:-} && -d $CONDA_PREFIX/include/hwy ]]; then
      export CMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH:-$CONDA_PREFIX}
    fi
    return
  fi
  local package missing=() as_root=()
  for package in $(printf '%s\n' "$@" | sort -u); do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      say "Packages are missing. As root, run: apt-get install ${missing[*]}"
      exit 1
    fi
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  # One unreachable source is no reason to stop: the install says if anything is really missing.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# Puts the pinned Python tools into .venv, and that on the PATH.
use_python_tools() {
  local venv=$root/.venv pins=$root/scripts/requirements.txt
  if ! cmp -s "$pins" "$venv/requirements.txt"; then
    say "Installing Python tools into $venv"
    python3 -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$pins" >&2
    cp "$pins" "$venv/requirements.txt"
  fi
  export PATH=$venv/bin:$PATH
}

# configure PRESET [CMAKE_ARGUMENT...]: sets `build` to the preset's folder. A folder that is
# already configured keeps its generator and settings.
configure() {
  local preset=$1
  shift
  build=$root/build-$preset
  [[ $preset != release ]] || build=$root/build
  if [[ ! -f $build/CMakeCache.txt ]]; then
    set -- --preset "$preset" "$@"
    if [[ -z ${CMAKE_CXX_COMPILER_LAUNCHER:-} ]] && command -v ccache >/dev/null; then
      set -- -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "$@"
    fi
  fi
  cmake -S "$root" -B "$build" --log-level=WARNING "$@" >/dev/null
}

# compile TARGET...: builds in the folder that was last configured.
compile() { cmake --build "$build" --parallel "$jobs" --target "$@" >&2; }

# Builds the Python module, which goes on the PYTHONPATH, and the program that hands it the op table.
build_python_module() {
  install_missing "${build_packages[@]}" libgtest-dev python3-dev python3-venv
  use_python_tools
  configure release -DTAPEGRAD_BUILD_PYTHON=ON -DTAPEGRAD_BUILD_TESTS=ON \
    -DPython_EXECUTABLE="$(command -v python)"
  compile tapegrad_python op_rows
  export PYTHONPATH=$build/python/package
}
