#!/bin/sh
# Checks nothing: the kernel is compiled to machine code alone, and the check reads PTX.
#
# ./broken.sh [FLAG_OF_WHYHANG...]    It needs nvcc but no GPU, and leaves kernel.o in the current folder.
set -e
nvcc -gencode arch=compute_90,code=sm_90 -lineinfo -c "$(dirname "$0")/kernel.cu"
whyhang barriers kernel.o "$@"
