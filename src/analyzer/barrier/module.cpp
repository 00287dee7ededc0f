// Spreads the check over the images and kernels of a file.
#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <set>

#include "analyzer/barrier/check.h"
#include "analyzer/barrier/kernel_check.h"
#include "analyzer/barrier/read/containers.h"
#include "analyzer/model/parallel.h"
#include "analyzer/source/native_symbols.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kMaxCachedKernels = 16;

template <typename Action>
auto naming_file(const std::string& name, const Action& action) {
  try {
    return action();
  } catch (const Malformed& malformed) {
    throw InputError(fmt::format("cannot read {}: {}; build or copy it again", name, malformed.what()));
  }
}

// Tasks that may add more. What they add runs first, so few of the large things that they share are alive at a time.
class WorkQueue {
 public:
  void add(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    if (running_ > 0) {
      tasks_.push_front(std::move(task));
    } else {
      tasks_.push_back(std::move(task));
    }
    changed_.notify_one();
  }

  // Runs them on all cores. After a task has thrown no other is started, and this throws the same.
  void run() {
    run_on_cores(SIZE_MAX, [this] { work(); });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !tasks_.empty() || running_ == 0; });
      if (tasks_.empty() || failure_) break;
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      ++running_;
      lock.unlock();
      std::exception_ptr failure;
      try {
        task();
      } catch (...) {
        failure = std::current_exception();
      }
      task = nullptr;
      lock.lock();
      --running_;
      if (!failure_) failure_ = failure;
    }
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::size_t running_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

struct KernelAddress {
  std::size_t image = 0;
  std::size_t entry = 0;

  auto operator<=>(const KernelAddress&) const = default;
};

struct ListedKernel {
  KernelName name;
  KernelAddress address;
  std::uint64_t fingerprint = 0;
};

struct Module::Contents {
  template <typename Source>
  Contents(Source&& source, std::string file_name) : name(std::move(file_name)), bytes(std::forward<Source>(source)) {
    images = naming_file(name, [&] { return find_images(bytes.view()); });
    bytes.let_go_of_pages();
    if (images.empty()) {
      throw InputError(
          fmt::format("there is no device code in {}; give PTX (nvcc -ptx -lineinfo), SPIR-V, or a program or library "
                      "built by nvcc or icpx -fsycl",
                      name));
    }
  }

  std::shared_ptr<const Program> open(std::size_t image) const {
    std::shared_ptr<const Program> program = open_image(images[image]);
    bytes.let_go_of_pages();
    return program;
  }

  Subject subject_of(std::size_t image_index, const std::string& kernel_name) const {
    const Image& image = images[image_index];
    Subject subject{kernel_name, image.kind == Image::Kind::ptx && image.architecture == 0 ? name : ""};
    if (image.has_other_machine_code) {
      subject.provenance =
          fmt::format("read from the PTX for compute_{}; the code for other GPUs may differ", image.architecture);
    }
    return subject;
  }

  // Each kernel once, from an image that can be analysed if there is one.
  const std::vector<ListedKernel>& list() const {
    const std::scoped_lock lock(list_mutex);
    if (listed) return *listed;
    std::vector<std::vector<ListedKernel>> by_image(images.size());
    const auto list_image = [&](std::size_t image) {
      const auto program = open(image);
      for (const auto& [symbol, fingerprint] : program->entries())
        by_image[image].push_back({{symbol, demangle(symbol)}, {image, by_image[image].size()}, fingerprint});
    };
    naming_file(name, [&] { for_each_in_parallel(images.size(), list_image); });
    std::vector<ListedKernel> kernels;
    std::map<std::string_view, std::set<std::uint64_t>> seen;
    for (const bool has_code : {true, false}) {
      for (const std::vector<ListedKernel>& of_image : by_image) {
        for (const ListedKernel& kernel : of_image) {
          if ((kernel.fingerprint != 0) != has_code) continue;
          std::set<std::uint64_t>& copies = seen[kernel.name.symbol];
          if ((has_code || copies.empty()) && copies.insert(kernel.fingerprint).second) kernels.push_back(kernel);
        }
      }
    }
    return listed.emplace(std::move(kernels));
  }

  std::shared_ptr<const KernelCheck> cached_check(const ListedKernel& kernel) const {
    const std::scoped_lock lock(cache_mutex);
    if (const auto found = cache.find(kernel.address); found != cache.end()) return found->second;
    const auto [image, entry] = kernel.address;
    std::shared_ptr<const Program> program = programs[image].lock();
    if (!program) programs[image] = program = open(image);
    if (cache.size() >= kMaxCachedKernels) cache.clear();
    return cache[kernel.address] = std::make_shared<KernelCheck>(program, entry, subject_of(image, kernel.name.name));
  }

  std::string name;
  FileBytes bytes;
  std::vector<Image> images;

  mutable std::mutex list_mutex;
  mutable std::optional<std::vector<ListedKernel>> listed;
  mutable std::mutex cache_mutex;
  mutable std::map<KernelAddress, std::shared_ptr<const KernelCheck>> cache;
  mutable std::map<std::size_t, std::weak_ptr<const Program>> programs;
};

Module Module::from_file(const std::filesystem::path& path) {
  return Module(std::make_shared<Contents>(path, path.string()));
}

Module Module::from_bytes(std::string bytes, std::string name) {
  return Module(std::make_shared<Contents>(std::move(bytes), std::move(name)));
}

std::vector<KernelName> Module::kernels() const {
  std::vector<KernelName> names;
  for (const ListedKernel& kernel : contents_->list()) names.push_back(kernel.name);
  return names;
}

Result Module::check(std::string_view kernel, const Request& request) const {
  return naming_file(contents_->name, [&] {
    for (const ListedKernel& listed : contents_->list()) {
      if (listed.name.symbol == kernel || listed.name.name == kernel)
        return contents_->cached_check(listed)->run(request);
    }
    const Image::Kind kind = contents_->images.front().kind;
    const bool is_cuda = kind == Image::Kind::ptx || kind == Image::Kind::cubin;
    const Unsupported reason = is_cuda ? Unsupported::without_ptx("for this kernel there is no PTX")
                                       : Unsupported::without_spirv("for this kernel there is no SPIR-V");
    return Result{{describe_skip(demangle(std::string(kernel)), reason)}, {.skipped = 1}};
  });
}

Result Module::check_all(std::string_view filter, const Request& request, const Progress& progress) const {
  const Contents& contents = *contents_;
  const std::vector<ListedKernel>& listed = contents.list();
  const auto is_named = [&](const ListedKernel& kernel) {
    const std::string_view name = kernel.name.name;
    return kernel.name.symbol == filter || name == filter || name.substr(0, name.find('(')) == filter;
  };
  const bool is_exact = !filter.empty() && std::ranges::any_of(listed, is_named);
  std::vector<const ListedKernel*> chosen;
  std::map<std::size_t, std::vector<std::size_t>> chosen_by_image;
  for (const ListedKernel& kernel : listed) {
    const bool has_part =
        kernel.name.symbol.find(filter) != std::string::npos || kernel.name.name.find(filter) != std::string::npos;
    if (is_exact ? !is_named(kernel) : !has_part) continue;
    chosen_by_image[kernel.address.image].push_back(chosen.size());
    chosen.push_back(&kernel);
  }

  Result total;
  std::vector<std::vector<Finding>> findings(chosen.size());
  std::mutex total_mutex;
  const auto check_one = [&](const std::shared_ptr<const Program>& program, std::size_t index) {
    const auto [image, entry] = chosen[index]->address;
    Result result =
        KernelCheck(program, entry, contents.subject_of(image, chosen[index]->name.name)).run(request, chosen.size());
    findings[index] = std::move(result.findings);
    const std::scoped_lock lock(total_mutex);
    total.tally += result.tally;
    if (progress)
      progress(static_cast<double>(total.tally.analysed + total.tally.skipped) / static_cast<double>(chosen.size()),
               total.tally);
  };
  WorkQueue queue;
  for (const auto& of_image : chosen_by_image) {
    queue.add([&] {
      const auto program = contents.open(of_image.first);
      for (const std::size_t index : of_image.second)
        queue.add([&check_one, program, index] { check_one(program, index); });
    });
  }
  naming_file(contents.name, [&] { queue.run(); });
  WHYHANG_ASSERT(total.tally.analysed + total.tally.skipped == chosen.size());

  Result all;
  for (std::vector<Finding>& some : findings) std::ranges::move(some, std::back_inserter(all.findings));
  fold_skips(all.findings);
  total.add(std::move(all));
  return total;
}

bool Result::can_hang() const {
  return std::ranges::any_of(findings,
                             [](const Finding& finding) { return finding.witness && finding.witness->hangs; });
}

Verdict Result::verdict() const {
  if (!findings.empty() && findings.front().severity != Severity::note) return Verdict::hazard;
  return tally.analysed == 0 ? Verdict::inconclusive : Verdict::healthy;
}

void Result::add(Result other) {
  tally += other.tally;
  std::ranges::move(other.findings, std::back_inserter(findings));
  std::ranges::stable_sort(findings, std::greater(), [](const Finding& finding) {
    return std::pair(finding.severity, finding.witness.has_value());
  });
}

}  // namespace whyhang::barrier
