// killed_writers FOLDER SEED KILLS: has a recorded process killed again and again, and holds each trace against a
// witness in shared memory. It prints a line for each kill: how far the victim had got, and what is wrong.
#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <random>
#include <set>
#include <string>
#include <thread>

#include "stunt_nccl.h"
#include "trace/entries.h"
#include "trace/reader.h"

namespace {

namespace fs = std::filesystem;
namespace trace = whyhang::trace;

constexpr std::size_t kThreads = 4;
constexpr std::size_t kHistory = 1024;
constexpr std::size_t kMaxCalls = 64 * kHistory;
constexpr std::size_t kCallsOfACommunicator = 200;  // so that the tables grow too

// Each call draws a ticket, and passes it as its count. It is committed by the time that it reaches NCCL.
struct Witness {
  std::atomic<std::size_t> communicators;
  std::atomic<std::size_t> tickets;
  std::array<std::atomic<bool>, kMaxCalls + kThreads + 1> has_reached_nccl;
};

struct Moment {
  std::uint32_t file_event;  // the kernel kills at this event in the folder, or else
  std::size_t ticket;        // a timer does, which is set at this call, or for zero before the first
  long delay_ns;
};

void die_in(long delay_ns) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  const itimerspec when{{}, {0, delay_ns}};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 || timer_settime(timer, 0, &when, nullptr) != 0) _exit(1);
}

void die_at(std::uint32_t file_event, const fs::path& folder) {
  const int watch = inotify_init();
  if (inotify_add_watch(watch, folder.c_str(), file_event) < 0) _exit(1);
  fcntl(watch, F_SETOWN, getpid());
  fcntl(watch, F_SETSIG, SIGKILL);
  fcntl(watch, F_SETFL, O_ASYNC);
}

void write_calls(Witness& witness, const Moment& moment) {
  ncclComm_t communicator = nullptr;
  for (std::size_t calls = 0; witness.tickets < kMaxCalls; ++calls) {
    if (calls % kCallsOfACommunicator == 0) {
      communicator = make_communicator();
      ++witness.communicators;
    }
    const std::size_t ticket = ++witness.tickets;
    if (ticket == moment.ticket) die_in(moment.delay_ns);
    all_reduce(communicator, [&] { witness.has_reached_nccl[ticket] = true; }, ticket);
    if (ticket % 64 == 0) std::this_thread::yield();  // so that the threads take turns on few cores too
  }
}

[[noreturn]] void be_victim(const fs::path& folder, Witness& witness, const Moment& moment) {
  setenv("WHYHANG_DIR", folder.c_str(), 1);
  alarm(60);
  if (moment.file_event != 0) {
    die_at(moment.file_event, folder);
  } else if (moment.ticket == 0) {
    die_in(moment.delay_ns);
  }
  for (std::size_t thread = 0; thread < kThreads; ++thread) std::thread([&] { write_calls(witness, moment); }).detach();
  while (true) pause();
}

Moment draw_moment(int kill, std::mt19937& random) {
  const auto below = [&](std::size_t limit) { return std::uniform_int_distribution<std::size_t>(1, limit)(random); };
  const auto delay = [&](std::size_t most_ns) { return static_cast<long>(below(most_ns)); };
  switch (kill % 20) {
    case 0: return {IN_CREATE};
    case 1: return {IN_MODIFY};  // its space is allocated
    case 2: return {IN_MOVED_TO};
    case 3 ... 7: return {0, 0, delay(3'000'000)};
    case 8 ... 10: return {0, below(kHistory), delay(20'000)};
    case 11 ... 14: return {0, (below(4) * kHistory) - below(40), delay(20'000)};
    default: return {0, below(16 * kHistory), delay(200'000)};
  }
}

std::string find_fault(const trace::Trace& trace, const Witness& witness) {
  std::set<std::size_t> recorded;
  for (const trace::Record& record : trace.records()) {
    const bool is_sound =
        record.signature.count <= witness.tickets && trace.get<trace::CommunicatorEntry>(record.subject);
    if (!is_sound || !recorded.insert(record.signature.count).second) return "a record is invented or repeated";
  }
  // Calls in flight may have taken the places of a few of the oldest.
  constexpr std::size_t kSurelyKept = kHistory - (3 * kThreads);
  std::size_t reached = 0;
  for (std::size_t ticket = 1; ticket <= witness.tickets; ++ticket) {
    if (!witness.has_reached_nccl[ticket]) continue;
    ++reached;
    if (ticket + kSurelyKept > witness.tickets && !recorded.contains(ticket))
      return "call " + std::to_string(ticket) + " is lost";
  }
  const auto communicators = trace.all<trace::CommunicatorEntry>();
  if (communicators.size() < witness.communicators) return "a communicator is lost";
  std::size_t counted = 0;
  for (const auto& [ref, communicator] : communicators) counted += communicator.position.calls();
  return counted < reached || counted > witness.tickets ? "the counters are wrong" : "";
}

std::string judge(const fs::path& folder, const Witness& witness) {
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (file.path().extension() != trace::kExtension) continue;
    const trace::Trace trace(file.path());
    return (witness.tickets == 0          ? "empty "
            : witness.tickets <= kHistory ? "filling "
                                          : "wrapped ") +
           find_fault(trace, witness);
  }
  return std::string(fs::is_empty(folder) ? "unopened" : "creating") + (witness.communicators > 0 ? " no trace" : "");
}

}  // namespace

int main(int argument_count, char** arguments) {
  if (argument_count != 4) return 2;
  const fs::path folder = arguments[1];
  std::mt19937 random(std::stoul(arguments[2]));
  setenv("WHYHANG_HISTORY", std::to_string(kHistory).c_str(), 1);
  void* shared = mmap(nullptr, sizeof(Witness), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (int kill = 0; kill < std::stoi(arguments[3]); ++kill) {
    Witness& witness = *new (shared) Witness{};
    const Moment moment = draw_moment(kill, random);
    fs::remove_all(folder);
    fs::create_directory(folder);
    if (fork() == 0) be_victim(folder, witness, moment);
    if (int status = 0; wait(&status) < 0 || status != SIGKILL) return 1;
    std::puts(judge(folder, witness).c_str());
    std::fflush(stdout);
  }
}
