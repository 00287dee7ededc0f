#!/bin/sh
# The object holds PTX beside the machine code.
#
# ./fixed.sh [FLAG_OF_WHYHANG...]    It needs nvcc but no GPU, and leaves kernel.o in the current folder.
set -e
nvcc -gencode arch=compute_75,code=sm_75 -gencode arch=compute_75,code=compute_75 -lineinfo -c "$(dirname "$0")/kernel.cu"
whyhang barriers kernel.o "$@"
