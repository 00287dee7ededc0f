#include "attach/without_memory.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <netdb.h>
#include <pwd.h>
#include <sys/socket.h>
#include <thread>
#include "analyzer/model/words.h"
#include "inspect/launcher_variables.h"
#include "trace/private_files.h"

namespace whyhang::attach {
namespace {

bool may_trace_any_process() {
  constexpr std::string_view kLabel = "\nCapEff:";
  constexpr unsigned kSysPtrace = 19;
  const std::string status = read_whole_file("/proc/self/status");
  const std::size_t place = status.find(kLabel);
  return place != std::string::npos &&
         ((std::strtoull(&status[place + kLabel.size()], nullptr, 16) >> kSysPtrace) & 1U) != 0;
}

std::string name_remedy(const UnreadProcess& process) {
  namespace fs = std::filesystem;
  const std::string yama = read_whole_file("/proc/sys/kernel/yama/ptrace_scope");
  const std::uint32_t user = user_of(process.id);
  const bool is_in_a_pod = std::getenv("KUBERNETES_SERVICE_HOST") != nullptr;
  if (yama.starts_with('3'))
    return "kernel.yama.ptrace_scope is 3, which only a reboot changes; start the job under `whyhang run`";
  if (may_trace_any_process())
    return "a seccomp filter or a security module forbids process_vm_readv; run whyhang outside it, as root on the "
           "host";
  if (user != geteuid() && geteuid() != 0) {
    const passwd* owner = getpwuid(user);
    return fmt::format("it belongs to {}; run whyhang as that user, or with sudo",
                       owner != nullptr ? owner->pw_name : fmt::format("user {}", user));
  }
  if (is_in_a_pod)
    return "this pod lacks SYS_PTRACE; run whyhang in `kubectl debug POD --target CONTAINER --profile general`";
  if (geteuid() == 0 || fs::exists("/.dockerenv") || fs::exists("/run/.containerenv"))
    return "this container lacks SYS_PTRACE; run whyhang as root on the host or with `docker exec --privileged`, or "
           "start it with --cap-add SYS_PTRACE";
  if (!yama.empty() && !yama.starts_with('0'))
    return "Yama forbids it; run whyhang with sudo, or first `sudo sysctl kernel.yama.ptrace_scope=0`";
  return "the process is not dumpable, or has other groups or capabilities; run whyhang with sudo";
}

void add_if_written_since(const std::string& path, Pid process, std::vector<std::filesystem::path>& files) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0 ||
      access(path.c_str(), R_OK) != 0)
    return;
  const bool is_new = static_cast<std::uint64_t>(status.st_mtim.tv_sec + 1) * 1'000'000'000 >=
                      describe_process(process, {}).started_unix_time_ns;
  if (is_new && std::ranges::count(files, std::filesystem::path(path)) == 0) files.emplace_back(path);
}

std::string request_status(const TcpSocket& listener) {
  constexpr std::string_view kRequest = "verbose status\n";
  constexpr timeval kPatience{20, 0};  // RAS itself waits 5 s for a rank that is gone
  constexpr std::size_t kLongestReport = 64 << 20;
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(listener.local_host.c_str(), std::to_string(listener.local_port).c_str(), &hints, &found) != 0)
    return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
  const trace::Descriptor connection(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(connection.get(), SOL_SOCKET, option, &kPatience, sizeof kPatience);
  if (connect(connection.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      send(connection.get(), kRequest.data(), kRequest.size(), MSG_NOSIGNAL) < 0)
    return {};
  std::string report;
  std::array<char, 4096> buffer{};
  for (ssize_t got = 0;
       report.size() < kLongestReport && (got = read(connection.get(), buffer.data(), buffer.size())) > 0;)
    report.append(buffer.data(), got);
  return report;
}

}  // namespace

std::string explain_refusal(const UnreadProcess& process) {
  if (process.error == 0)
    return fmt::format("pid {} runs no Python from 3.9 to 3.{} with a GIL, so its memory was not read", process.id,
                       kObjectLayouts.back().minor_version);
  if (process.error == E2BIG)
    return fmt::format("pid {} has too many objects to read from outside; start the job under `whyhang run`",
                       process.id);
  return fmt::format("the memory of pid {} may not be read: {}", process.id, name_remedy(process));
}

std::vector<std::string> describe_states(const std::vector<UnreadProcess>& processes, double seconds) {
  const auto processor_ns = [](Pid process) {
    ProcessMemory memory(process);
    return OtherProcess(process, memory).processor_ns(process, false);
  };
  std::map<Pid, std::uint64_t> before;
  for (const UnreadProcess& process : processes) before[process.id] = processor_ns(process.id);
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  std::map<std::string_view, std::vector<std::string>> by_state;
  for (const auto& [process, earlier_ns] : before) {
    const ProcessStatus status = read_status(process);
    const bool is_busy = static_cast<double>(processor_ns(process) - earlier_ns) > seconds * 1e6 * trace::kBusyPermille;
    const std::int32_t rank = describe_process(process, read_environment(process)).rank;
    if (status.has_ended()) continue;
    by_state[status.is_stopped()   ? "stopped"
             : status.state == 'D' ? "stuck in the kernel"
             : is_busy             ? "using the processor"
                                   : "asleep"]
        .push_back(rank == trace::kNoRank ? fmt::format("pid {}", process)
                                          : fmt::format("rank {} (pid {})", rank, process));
  }
  std::vector<std::string> sentences;
  sentences.reserve(by_state.size());
  for (const auto& [state, names] : by_state) sentences.push_back(fmt::format("{}: {}", state, list_some(names)));
  return sentences;
}

std::vector<std::filesystem::path> find_dumps_and_logs(const std::vector<UnreadProcess>& processes) {
  std::vector<std::filesystem::path> files;
  for (const UnreadProcess& process : processes) {
    const Environment environment = read_environment(process.id);
    const trace::Header header = describe_process(process.id, environment);
    const std::string root = shares_namespace(process.id, "mnt") ? "" : path_in_proc(process.id, "root");
    const std::string cache = environment.contains("XDG_CACHE_HOME")
                                  ? environment.at("XDG_CACHE_HOME")
                                  : fmt::format("{}/.cache", value_in(environment, "HOME"));
    std::vector<std::string> prefixes{cache + "/torch/comm_lib_trace_rank_", "/tmp/nccl_trace_rank_"};
    for (const char* variable : {"TORCH_NCCL_DEBUG_INFO_TEMP_FILE", "TORCH_FR_DUMP_TEMP_FILE"}) {
      if (environment.contains(variable))
        prefixes = {std::filesystem::path(trace::text_of(header.working_directory)) / environment.at(variable)};
    }
    for (const std::string& prefix : prefixes)
      add_if_written_since(fmt::format("{}{}{}", root, prefix, header.rank), process.id, files);
    for (const char* stream : {"fd/1", "fd/2"})
      add_if_written_since(root + read_link(path_in_proc(process.id, stream)), process.id, files);
  }
  return files;
}

std::string ask_ras(const std::vector<UnreadProcess>& processes) {
  constexpr std::int32_t kDefaultPort = 28028;
  for (const UnreadProcess& process : processes) {
    if (!shares_namespace(process.id, "net")) continue;
    const std::string address(value_in(read_environment(process.id), "NCCL_RAS_ADDR"));
    const std::int32_t port = inspect::parse_number(address.substr(address.rfind(':') + 1)).value_or(kDefaultPort);
    for (const TcpSocket& socket : list_tcp_sockets(process.id)) {
      if (socket.local_port == port && socket.peer_port == 0 && has_open(process.id, socket.link, true))
        return request_status(socket);
    }
  }
  return {};
}

}  // namespace whyhang::attach
