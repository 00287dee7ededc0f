// The programs and libraries that a process has mapped, and their symbols.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>
#include "attach/os/procfs.h"

namespace whyhang::attach {

struct MappedFile {
  std::string path;  // as the process sees it
  Address start = 0;
  Address end = 0;
  std::string identity;  // its device and inode

  std::string_view name() const { return std::string_view(path).substr(path.rfind('/') + 1); }
};

// By address.
std::vector<MappedFile> list_mapped_files(Pid process);
// A descriptor, or -1. It finds the file in a container too.
int open_mapped_file(Pid process, const std::string& path);

struct Symbol {
  std::string name;
  Address start = 0;
  Address end = 0;
};

// The ranks of a job map the same files, so each is searched once.
class SymbolFinder {
 public:
  // Those whose names begin with one of the prefixes, which must be the same for each call with that file.
  std::vector<Symbol> find(Pid process, const MappedFile& file, const std::vector<std::string_view>& prefixes);

 private:
  std::map<std::string, std::vector<Symbol>> by_file_;  // with addresses from the start of the mapping
};

}  // namespace whyhang::attach
