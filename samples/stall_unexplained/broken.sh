#!/bin/sh
# Explains nothing: the job is ended for a stall, and the trace of the rank that was slow is never collected.
#
# ./broken.sh [FLAG_OF_WHYHANG...]    It needs a python with PyTorch, and leaves files in the current folder.
whyhang check --timeout 1.5 -o traces -- python "$(dirname "$0")/job.py" >/dev/null
rm traces/*-"$(cat rank-2.pid)"-*.whyhang
whyhang analyze --timeout 1 traces "$@"
