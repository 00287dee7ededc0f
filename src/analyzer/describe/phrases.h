// The words that rules share.
#pragma once

#include <string>
#include <vector>

#include "analyzer/match/root.h"
#include "analyzer/model/words.h"

namespace whyhang {

// "device 1", "devices 0-2", by the ordinal or else by the rank in the communicator
std::string name_devices(const std::vector<const Member*>& members);
std::string name_signal(int signal);
// "stage 1, forward of microbatch 2"
std::string name_place(trace::PipelinePlace place);
// "train.py:41"
std::string name_site(const Site& site);

// "barrier", "all_reduce of bucket 0", "send to rank 2"
std::string name_call(const Participant& participant);
std::string name_call_and_group(const Participant& participant);

// " in the default group", or nothing where there is no name.
std::string name_group_of(const Participant& participant);

// Of callers that wait for the same ranks in several calls, those at the one to speak of. There must be a caller.
Participants callers_of_main_call(const Participants& callers);

// What absent ranks owe to callers that are alike: "barrier in the default group (gloo), which ranks 0, 1 called".
std::string name_missed_call(const Participants& callers);
// "ranks 0, 2 waited 60 s in barrier", of those at the line of the longest wait.
std::string describe_waiters(const Participants& waiters);
// "float32[8]"
std::string spell_tensor(const trace::Signature& signature);
// The call with its arguments: "all_reduce(float32[8], SUM)".
std::string spell_call(const Participant& participant);
// "rank 1 exited with status 0"
std::string describe_life(const Ranks& ranks, const Process& process);

// A line for each step of a cycle, in its order: "rank 2 waits in barrier in group "a" (gloo) at train.py:25 for ranks
// 0, 1".
std::vector<std::string> describe_cycle(const Participants& waiters);

}  // namespace whyhang
