// The barrier check on PTX that is written by hand: what compilers rarely emit, and what they never should.

#include "analyzer/barrier/check.h"

#include <gmock/gmock.h>

namespace whyhang::barrier {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// %r1 holds the thread's index and %r2 the argument.
std::string ptx_kernel(const std::string& body, const std::string& before = "") {
  return ".version 8.0\n.target sm_80\n.address_size 64\n" + before +
         ".visible .entry k(.param .u32 n, .param .u64 data) {\n"
         ".reg .pred %p<4>; .reg .b32 %r<9>; .reg .b64 %rd<4>;\n"
         "mov.u32 %r1, %tid.x; ld.param.u32 %r2, [n]; ld.param.u64 %rd1, [data];\n" +
         body + "\nret;\n}\n";
}

const std::string kEarlyExit = "setp.ge.u32 %p1, %r1, %r2;\n@%p1 exit;\nbar.sync 0;";

Request launch_with(std::uint64_t n) { return {{{1, 1, 1}, {64, 1, 1}, {{0, Argument::of_bits(n)}}}, {}, false}; }

Result check_ptx(const std::string& text, const Request& request = launch_with(40)) {
  return Module::from_bytes(text, "k.ptx").check("k", request);
}

// How many threads find %r3 to be other than zero.
std::uint32_t threads_passing(const std::string& body) {
  const Result result = check_ptx(ptx_kernel(body + "setp.eq.u32 %p3, %r3, 0; @%p3 exit; bar.sync 0;"));
  return result.findings.at(0).witness.value().arrived;
}

TEST(BarrierCheck, WithoutSourceLinesItPointsAtThePtx) {
  const Finding finding = check_ptx(ptx_kernel(kEarlyExit)).findings.at(0);
  EXPECT_EQ(finding.summary, "in k, 24 threads leave at PTX line 8 while 40 wait at the barrier at PTX line 9");
  EXPECT_THAT(finding.help, HasSubstr("-lineinfo"));
}

TEST(BarrierCheck, LineEndingsAndAByteOrderMarkDoNotMatter) {
  for (const std::string ending : {"\r\n", "\r", " \t\n"}) {
    std::string text = "\xef\xbb\xbf";
    for (const char c : "// {\n" + ptx_kernel(kEarlyExit + " // }")) text += c == '\n' ? ending : std::string(1, c);
    EXPECT_THAT(check_ptx(text).findings.at(0).summary, HasSubstr("24 threads leave at PTX line 9"));
  }
}

TEST(BarrierCheck, ArithmeticIsReplayedExactly) {
  EXPECT_EQ(threads_passing("bfe.u32 %r3, %r1, 2, 2;"), 48);
  EXPECT_EQ(threads_passing("bfe.s32 %r4, %r1, 0, 3; shr.u32 %r3, %r4, 31;"), 32);
  EXPECT_EQ(threads_passing("sub.s32 %r4, %r1, 9; shr.s32 %r3, %r4, 40;"), 9);
  EXPECT_EQ(threads_passing("bfi.b32 %r4, 0, %r1, 0, 3; xor.b32 %r3, %r4, 8;"), 56);
  EXPECT_EQ(threads_passing("mul.hi.u32 %r3, %r1, 429496730;"), 54);
  EXPECT_EQ(threads_passing("mad.wide.s32 %rd2, %r1, -1, 9; shr.u64 %rd3, %rd2, 63; cvt.u32.u64 %r3, %rd3;"), 54);
  EXPECT_EQ(threads_passing("mov.b64 %rd2, {%r2, %r1}; mov.b64 {%r4, %r3}, %rd2;"), 63);
  EXPECT_EQ(threads_passing("prmt.b32 %r3, 0, %r1, 0x0004;"), 63);
  EXPECT_EQ(threads_passing("shf.r.wrap.b32 %r3, %r1, 0, 4;"), 48);
  EXPECT_EQ(threads_passing("cvt.rn.f32.u32 %r4, %r1; mul.f32 %r5, %r4, 2.5e-1; cvt.rzi.u32.f32 %r3, %r5;"), 60);
  EXPECT_EQ(threads_passing("popc.b32 %r4, %lanemask_lt; rem.u32 %r3, %r4, 16;"), 60);
  EXPECT_EQ(threads_passing("shfl.sync.up.b32 %r4|%p1, %r1, 3, 0, -1; selp.u32 %r3, %r4, 0, %p1;"), 57);
  EXPECT_EQ(threads_passing("redux.sync.max.u32 %r4, %r1, -1; sub.u32 %r3, %r4, %r1;"), 62);
  EXPECT_EQ(threads_passing("setp.lt.u32 %p1, %r1, 7; bar.red.popc.u32 %r4, 0, %p1; div.u32 %r3, %r1, %r4;"), 57);
}

TEST(BarrierCheck, AReusedRegisterIsUniformAgain) {
  EXPECT_TRUE(check_ptx(ptx_kernel("mov.u32 %r1, %ctaid.x;" + kEarlyExit), {}).findings.empty());
}

TEST(BarrierCheck, LabelsBelongToTheirBracesAndTablesAreFollowed) {
  const std::string inner = "{ setp.lt.u32 %p1, %r1, 9; @%p1 bra next; add.u32 %r3, %r3, 1; next: }";
  EXPECT_EQ(threads_passing("mov.u32 %r3, 0;" + inner + inner), 55);
  EXPECT_EQ(threads_passing("and.b32 %r4, %r1, 3; mov.u32 %r3, 0; table: .branchtargets a, b, a, a;"
                            "brx.idx %r4, table; b: mov.u32 %r3, 1; a:"),
            16);
}

TEST(BarrierCheck, AnEndlessLoopMeetsTheStepBudget) {
  const Result result =
      check_ptx(ptx_kernel("again: add.u32 %r3, %r1, 64; setp.lt.u32 %p1, %r3, 1000; bar.sync 0; @%p1 bra again;"), {});
  ASSERT_EQ(result.findings.size(), 1);
  EXPECT_EQ(result.findings[0].severity, Severity::note);
  EXPECT_THAT(result.findings[0].details.at(0), HasSubstr("ran out of steps"));
  EXPECT_FALSE(result.findings[0].witness);
}

TEST(BarrierCheck, PartingOverUnknownMemoryIsNoWitness) {
  const std::string text = ptx_kernel("ld.global.u32 %r2, [%rd1];" + kEarlyExit);
  Request request = launch_with(0);
  request.target = Target::intel_xe;
  const Result unknown = check_ptx(text, request);
  EXPECT_EQ(unknown.findings.at(0).severity, Severity::note);
  EXPECT_FALSE(unknown.can_hang());
  request.launch.arguments[1].memory = Argument::of_bits(32, 4).value;
  EXPECT_TRUE(check_ptx(text, request).can_hang());
}

TEST(BarrierCheck, NorIsPartingBetweenAGivenElementAndAGuessedOne) {
  Request request = launch_with(0);
  request.launch.arguments[1].memory = Argument::of_bits(7, 4).value;
  const Result result = check_ptx(ptx_kernel("mad.wide.u32 %rd2, %r1, 4, %rd1; ld.global.u32 %r3, [%rd2];"
                                             "setp.ne.u32 %p1, %r3, 7; @%p1 exit; bar.sync 0;"),
                                  request);
  EXPECT_FALSE(result.findings.at(0).witness);
}

TEST(BarrierCheck, NorIsACountThatComesFromUnknownMemory) {
  const std::string barrier = "shl.b32 %r3, %r2, 5; bar.sync 1, %r3;";
  EXPECT_TRUE(check_ptx(ptx_kernel(barrier), launch_with(3)).can_hang());
  EXPECT_FALSE(check_ptx(ptx_kernel("ld.global.u32 %r2, [%rd1];" + barrier)).can_hang());
}

TEST(BarrierCheck, WhatIsAssumedOfMemoryComesWithTheWitness) {
  const Result result =
      check_ptx(ptx_kernel("ld.global.u32 %r3, [%rd1]; setp.eq.u32 %p2, %r3, 0; @%p2 exit;" + kEarlyExit));
  EXPECT_THAT(result.findings.at(0).witness.value().assumptions, testing::ElementsAre(HasSubstr("not given is 3")));
}

TEST(BarrierCheck, WhatIsNotModelledIsSkippedWithItsReason) {
  const auto reason = [](const std::string& text) {
    const Result result = check_ptx(text);
    EXPECT_EQ(result.verdict(), Verdict::inconclusive);
    EXPECT_EQ(result.findings.at(0).code, Code::kernel_not_analysed);
    return result.findings.at(0).details.at(0);
  };
  EXPECT_THAT(reason(ptx_kernel("mbarrier.pending_count.b64 %r1, %rd1;")), HasSubstr("mbarrier"));
  EXPECT_THAT(reason(ptx_kernel("call f;", ".extern .func f();")), HasSubstr("another module"));
  EXPECT_THAT(reason(ptx_kernel("call f;", ".func f() { bar.sync 0; call f; ret; }")), HasSubstr("recursive"));
  EXPECT_THAT(reason(ptx_kernel("call %rd1, (), any;", ".func f() { bar.sync 0; ret; }")), HasSubstr("pointer"));
  EXPECT_THAT(reason(ptx_kernel("call %rd1, (), any;", ".extern .global .u64 table[];")), HasSubstr("pointer"));
}

TEST(BarrierCheck, MalformedPtxNamesTheLine) {
  const auto rejects = [](const std::string& body, const std::string& message) {
    EXPECT_THAT([&] { check_ptx(ptx_kernel("bar.sync 0;\n" + body)); }, ThrowsMessage<InputError>(HasSubstr(message)));
  };
  rejects("add.u32 %r1, %q, 1;", "k.ptx: PTX line 8: `%q` is not declared");
  rejects("add.u32 %r1, %r1 1;", "PTX line 8: expected `;`, found `1`");
  rejects("add.u32 %r1, %r1, 0xg;", "`0xg` is not a number");
  rejects("bra nowhere;", "no label `nowhere`");
  rejects("{", "the text ends before this `{` is closed");
}

TEST(BarrierCheck, NoPrefixOfAKernelIsClean) {
  const std::string whole = ptx_kernel(kEarlyExit);
  for (std::size_t size = 0; size < whole.rfind('}'); ++size) {
    try {
      EXPECT_EQ(Module::from_bytes(whole.substr(0, size), "k.ptx").check_all("", {}).verdict(), Verdict::inconclusive);
      EXPECT_LE(size, whole.find(".visible"));
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), HasSubstr("k.ptx"));
    }
  }
}

TEST(BarrierTargets, DevicesAreKnownByName) {
  EXPECT_EQ(target_of_device("Intel(R) Data Center GPU Max 1100"), Target::intel_xe);
  EXPECT_EQ(target_of_device("Intel(R) Arc(TM) B580 Graphics"), Target::intel_xe2);
  EXPECT_EQ(target_of_device("AMD EPYC 9654 96-Core Processor"), Target::cpu);
  EXPECT_EQ(target_of_device("Something New"), Target::unknown);
  EXPECT_EQ(parse_target("sm_61"), Target::nvidia_pascal);
  EXPECT_EQ(parse_target("sm_100a"), Target::nvidia);
  EXPECT_EQ(parse_target("sm_"), std::nullopt);
}

}  // namespace
}  // namespace whyhang::barrier
