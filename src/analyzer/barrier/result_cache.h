// Keeps the results for an image on disk, by all that they depend on. Any failure of the cache just means a miss.
#pragma once

#include "analyzer/barrier/check.h"

namespace whyhang::barrier {

// `kernels` are the entries of the image that are checked, and `steps` is what each may take.
std::string key_of_results(std::string_view image, const std::vector<std::size_t>& kernels, const Request& request,
                           std::int64_t steps, std::string_view provenance);
// A result for each of those kernels, or none at all.
std::vector<Result> load_results(const std::string& key);
void save_results(const std::string& key, const std::vector<Result>& results);

}  // namespace whyhang::barrier
