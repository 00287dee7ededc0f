// The barrier check, as the rest of whyhang sees it: load kernels, check them, get findings. See docs/barriers.md.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/barrier/ir/request.h"
#include "analyzer/model/finding.h"

namespace whyhang::barrier {

struct Result {
  // The worst first, with source text. Each has `kernel`. One with a `witness` has been replayed, and
  // `witness->hangs` says whether that hangs the target. Locations: the barrier is `waiting`, the branch `culprit`.
  std::vector<Finding> findings;
  KernelTally tally;

  bool can_hang() const;
  // Of the code, which has not run: hazard, healthy, or inconclusive if no kernel could be analysed.
  Verdict verdict() const;
  // Keeps the worst first.
  void add(Result other);
  // Makes one finding of the instances of a template, of the kernels skipped for a reason, and of many unsettled ones.
  void fold();
};

// The note that a kernel was not analysed.
Finding describe_skip(const std::string& kernel_name, const Unsupported& reason);

// Of such a note, when it stands for several kernels.
std::string summarise_skips(const Finding& first, std::size_t kernels);

struct KernelName {
  std::string symbol;
  std::string name;  // demangled
};

// PTX, a fat binary, a cubin, SPIR-V, or an executable, library or object file that holds any number of those.
// Copies share the bytes, and all methods may be called from several threads.
class Module {
 public:
  // These throw InputError if there is no device code. `name` is for messages.
  static Module from_file(const std::filesystem::path& path, CodeChoice choice = {});
  static Module from_bytes(std::string bytes, const std::string& name, CodeChoice choice = {});
  // Takes files, and folders such as a compiler's cache, of which it reads the files that hold device code.
  // check_all() then keeps its results for machine code and fat binaries in the user's cache.
  static Module from_paths(const std::vector<std::filesystem::path>& paths, CodeChoice choice = {});

  // These throw InputError if the code is malformed.
  std::vector<KernelName> kernels() const;
  // `kernel` is a symbol or a demangled name. One that has no code here is `kernel-not-analysed`.
  Result check(std::string_view kernel, const Request& request) const;

  using Progress = std::function<void(double fraction, const KernelTally& so_far)>;
  // Checks, on all cores, each kernel whose symbol or name contains `filter`; or only those that equal it, if any do.
  Result check_all(std::string_view filter, const Request& request, const Progress& progress = {}) const;

  struct Contents;

 private:
  explicit Module(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

}  // namespace whyhang::barrier
