#!/bin/sh
# Checks nothing: the kernel is compiled to machine code alone, for a GPU older than those whose code is read.
#
# ./broken.sh [FLAG_OF_WHYHANG...]    It needs nvcc but no GPU, and leaves kernel.o in the current folder.
set -e
nvcc -gencode arch=compute_75,code=sm_75 -lineinfo -c "$(dirname "$0")/kernel.cu"
whyhang barriers kernel.o "$@"
