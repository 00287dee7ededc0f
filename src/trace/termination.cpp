#include "trace/termination.h"

#include <array>
#include <charconv>
#include <string_view>

#include "trace/private_files.h"

namespace whyhang::trace {

std::uint32_t count_oom_kills() {
  constexpr std::string_view kLabel = "\noom_kill ";
  constexpr std::size_t kLongestLine = 32;
  const Descriptor file = Descriptor::open("/proc/vmstat", O_RDONLY);
  std::array<char, 1024> buffer{};
  std::uint32_t count = 0;
  // Each piece begins with the end of the one before.
  for (ssize_t size = 0;
       (size = syscall(SYS_read, file.get(), &buffer[kLongestLine], buffer.size() - kLongestLine)) > 0;) {
    const std::string_view text(buffer.data(), kLongestLine + size);
    if (const std::size_t place = text.find(kLabel); place != std::string_view::npos)
      std::from_chars(text.begin() + place + kLabel.size(), text.end(), count);
    std::memmove(buffer.data(), &buffer[size], kLongestLine);
  }
  return count;
}

}  // namespace whyhang::trace
