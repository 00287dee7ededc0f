#!/bin/sh
# The traces of all ranks are analyzed together, with a timeout that is longer than a checkpoint takes.
#
# ./fixed.sh [FLAG_OF_WHYHANG...]    It needs a python with PyTorch, and leaves files in the current folder.
whyhang check --timeout 60 -o traces -- python "$(dirname "$0")/job.py" >/dev/null
whyhang analyze --timeout 60 traces "$@"
