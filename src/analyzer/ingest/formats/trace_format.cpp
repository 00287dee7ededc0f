// A trace that comes in an archive or through a pipe is saved, since its reader needs a file.
#include "analyzer/ingest/formats/input_format.h"

namespace whyhang {

const InputFormat kTraceFormat{[](const InputFile& file) {
                                 return file.bytes.head().starts_with({trace::kMagic.data(), trace::kMagic.size()}) ||
                                        file.name.ends_with(trace::kExtension);
                               },
                               [](const InputFile& file, Inputs& inputs) {
                                 inputs.traces.push_back(file.scratch.save(file.bytes, file.name));
                                 return true;
                               }};

}  // namespace whyhang
