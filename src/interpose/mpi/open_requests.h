// The requests that the job holds, and the functions that start, end and free them.
#pragma once

#include "interpose/mpi/request.h"

namespace whyhang::interpose::mpi {

// Takes over the request's reference to its communicator.
void keep_request(trace::Writer& writer, Word handle, const Request& request);

void start_requests(trace::Writer& writer, RedirectedCall& call);
void wait_for_requests(trace::Writer& writer, RedirectedCall& call);
void test_requests(trace::Writer& writer, RedirectedCall& call);
void cancel_request(trace::Writer& writer, RedirectedCall& call);
void free_request(trace::Writer& writer, RedirectedCall& call);

}  // namespace whyhang::interpose::mpi
