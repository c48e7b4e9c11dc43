#!/bin/sh
# What every compiler wrapper runs: run-compiler.sh cc|nvcc|uncached COMPILER ARGUMENT...
#
# It compiles through the `ccache` script beside this file. If KERNELYARD_OUTPUTS names a
# folder, it copies what was made there, so that a package's binaries can be traced to this build,
# and adds a line to `compiled` beside that folder for each source file.
set -f
here=${0%/*} kind=$1 compiler=$2
shift 2
if [ "$kind" = nvcc ]; then
  # nvcc would read these behind ccache's back.
  set -- $NVCC_PREPEND_FLAGS "$@" $NVCC_APPEND_FLAGS
  unset NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS
  export KERNELYARD_IN_NVCC=yes
fi

output= previous= compiles= preprocesses= lists_headers=
for word; do
  shift
  seen=$kind:$word
  case $previous in
    -o | --output-file) output=$word ;;
    -X*=*) ;;
    -X*) seen= ;; # The word is for another program, as in -Xlinker -E.
  esac
  previous=$word
  case $seen in
    # Code that is tuned to the machine that builds it dies on older ones. nvcc hands these flags
    # to the host compiler, which is a wrapper too.
    cc:-march=native | cc:-mcpu=native | cc:-mtune=native) continue ;;
    *:-c | nvcc:--compile) compiles=yes ;;
    *:-E) preprocesses=yes ;;
    # ccache takes -dc for -c, and would serve the one's object for the other's.
    nvcc:-dc | nvcc:--device-c)
      compiles=yes word=-c
      set -- "$@" -rdc=true
      ;;
    # -MMD leaves out what was found through -isystem, which may be the project's own.
    nvcc:-MD | nvcc:-MMD | nvcc:--generate-*dependencies-with-compile) lists_headers=yes word=-MD ;;
    nvcc:-o=* | nvcc:--output-file=*) output=${word#*=} ;;
    cc:-o?*) output=${word#-o} ;;
    *:@?*)
      named=$(xargs printf '%s\n' 2>/dev/null <"${word#@}" | sed -n '/^-o$/{n;p;}')
      output=${named:-$output}
      ;;
  esac
  set -- "$@" "$word"
done

# nvcc's own object is cached, so caching its host half too would only store it twice.
case $kind:$compiles:$KERNELYARD_IN_NVCC in
  cc:yes:) "$here/ccache" "$compiler" "$@" ;;
  nvcc:yes:*)
    # `nvcc -E` shows only the device's side of a file, so ccache must go by the files that were
    # read. Given no list of those, it would fall back to -E, and serve stale host code.
    [ -n "$lists_headers" ] || set -- "$@" -MD
    "$here/ccache" depend_mode=true "$compiler" "$@"
    ;;
  *) "$compiler" "$@" ;;
esac || exit

case $kind:$compiles:$KERNELYARD_IN_NVCC:$PWD in
  */CMakeScratch/* | */CompilerId* | */meson-private/*) ;; # The build system is trying the compiler.
  cc:yes::* | nvcc:yes:*)
    [ -z "$KERNELYARD_OUTPUTS" ] || echo "$output" >>"$KERNELYARD_OUTPUTS/../compiled"
    ;;
esac

keep() {
  [ -f "$1" ] || return 0
  copy=$(mktemp "$KERNELYARD_OUTPUTS/XXXXXXXXXX") && cp -- "$1" "$copy" && chmod 644 "$copy"
}
if [ -z "$KERNELYARD_OUTPUTS" ] || [ -n "$preprocesses" ]; then
  exit 0
elif [ -n "$output" ]; then
  keep "$output"
elif [ -n "$compiles" ]; then
  for word; do
    name=${word##*/}
    keep "${name%.*}.o" || exit
  done
else
  keep a.out
fi
