// Not every open call holds a process up. A thread may listen for a message that never comes, and a program may catch
// the error of a call and go on.
#pragma once

#include "analyzer/model/job.h"

namespace whyhang {

// Marks the calls and waits that are in the background or were given up. It needs the job's communicators.
void note_background_work(Job& job);

}  // namespace whyhang
