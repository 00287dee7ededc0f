// Finds the files under the given paths, tells their formats by their content, and reads each for itself.
#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "analyzer/ingest/formats/input_format.h"

namespace whyhang {

// Called from any thread, one call at a time.
using ShowProgress = std::function<void(std::size_t done, std::size_t files)>;

// Throws InputError, with a whole sentence, if a given path cannot be read.
Inputs read_inputs(std::span<const std::filesystem::path> paths, ScratchFolder& scratch,
                   const ShowProgress& show_progress);

}  // namespace whyhang
