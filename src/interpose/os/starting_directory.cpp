#include "interpose/os/starting_directory.h"

#include <unistd.h>

namespace whyhang::interpose {

void make_absolute(Path& path, std::string_view first, std::string_view second) {
  static constinit Path start{};
  if (start[0] == '\0' && getcwd(start.data(), start.size()) == nullptr) start = {'.'};
  const bool is_relative = !first.starts_with('/');
  std::size_t size = 0;
  for (const std::string_view part :
       {std::string_view(is_relative ? start.data() : ""), std::string_view(is_relative ? "/" : ""), first, second}) {
    size += part.copy(path.data() + size, path.size() - size);
  }
  path[size < path.size() ? size : 0] = '\0';
}

}  // namespace whyhang::interpose
