//! A compile-time check: this file builds only while every path that was once public exists.
//!
//! Never remove a name here. When an item is renamed or moved, keep its old name in `src/compat.rs`.
#![allow(unused_imports, deprecated)]

// A block for each module, since two modules may use one name.
#[rustfmt::skip]
const _: () = {
    { use rdmatrace::command::{Exit, duration, main}; }
    { use rdmatrace::diagnose::{Diagnosis, Outcome, describe}; }
    { use rdmatrace::diagnose::doctor::{Advice, Examination, examine, stuck_devices}; }
    { use rdmatrace::diagnose::logs::{Explanation, LogDiagnosis}; }
    { use rdmatrace::diagnose::meaning::{UNANSWERED, of_async_event, of_cm_event, of_port_state,
        of_reject, of_status}; }
    { use rdmatrace::diagnose::merge::{Blames, Clocks, Links, Selection, Wanted, replay}; }
    { use rdmatrace::diagnose::postmortem::{Case, Target, recall, stream}; }
    { use rdmatrace::diagnose::probe::{all_findings, confirmation, findings, is_conclusive,
        summary}; }
    { use rdmatrace::diagnose::usage::{Focus, Usage, account, fallbacks}; }
    { use rdmatrace::model::{AgentStart, AgentStop, Async, AsyncEvent, Cause, CmCall, CmEvent,
        CmFunction, CmInfo, CmNotice, CmState, Completion, Confidence, Controller, Counter,
        Counters, Counts, Coverage, CoverageReport, Device, DeviceInfo, Entry, Errno, Event,
        Evidence, Finding, Gid, HookStatus, LINE_LIMIT, Line, Listener, Listing, LogLine, Loss,
        Moment, Mono, MountInfo, Name, NfsQueue, Observation, Origin, Owner, Peer, PhysState,
        PortInfo, PortState, Qp, QpCreated, QpInfo, QpSettings, QpState, QpTransition, QpType,
        Reading, Refusal, RejectReason, Request, Resolution, Resolved, SCHEMA, Severity, Subject,
        Time, Trace, Transport, VerbsCall, VerbsFailure, Verdict, WcStatus, millis, schema, spoken};
        }
    { use rdmatrace::model::driver::{CORE_COUNTERS, CoreCounter, DRIVERS, Driver, Meaning, meaning,
        named}; }
    { use rdmatrace::model::fact::{Call, Claim, Clock, Clue, Consumer, Fact, Mention, Sign, Value,
        Weight, place}; }
    { use rdmatrace::model::probe::{Aspect, Confirmation, Depth, ETHERNET, End, Ends, Failure,
        GID_V1, GID_V2, INFINIBAND, IWARP, LARGEST_MTU, Lacking, Latency, NFS_PORT, Network, Order,
        Outcome, PROCESS, Plan, Progress, ROCE, Report, SERVE_PORT, Stage, Step, Terms, UNUSED_PORT,
        Visit, brief, choose_gid, cm_port}; }
    { use rdmatrace::model::probe::handshake::{Answer, MOST_QPS, Malformed, Message, NUMBER_LIMIT,
        Offer, Refusal, SCRATCH_BYTES, Window, frame, greeting, parse, parse_private,
        private_answer}; }
    { use rdmatrace::model::probe::rpc::{null_call, null_reply}; }
    { use rdmatrace::model::recording::{Blame, Chain, ClockOffset, End, FORMAT, Health, Incident,
        Layer, Ledger, Link, Matched, Mounted, Nfsd, Postmortem, Recorded, Run, SEGMENT_SUFFIX,
        Scene, Segment, Sleeper, Track, segment_name, segment_number}; }
    { use rdmatrace::model::setup::{Access, Check, Fit, Interface, Library, Loaded, Locking, Memory,
        Module, Modules, Node, Outcome, PortDetail, Setup, Verbs, Wishes}; }
    { use rdmatrace::model::usage::{Program, Socket, User}; }
    { use rdmatrace::model::vendor::{MLX_INTERNAL_ERROR, note, status_of_syndrome, usual_status}; }
    { use rdmatrace::sink::bundle::{Bundle, PRIVACY, Part, listing, save}; }
    { use rdmatrace::sink::bundle::account::{text}; }
    { use rdmatrace::sink::checklist::{stages, table}; }
    { use rdmatrace::sink::html::{Page}; }
    { use rdmatrace::sink::metrics::{Metrics, address}; }
    { use rdmatrace::sink::output::{Filter, Output, OutputArgs, fit, size}; }
    { use rdmatrace::sink::recorder::{NAME, RecordArgs, Recorder}; }
    { use rdmatrace::sink::recorder::playback::{Playback}; }
    { use rdmatrace::sink::report::{findings, json, print}; }
    { use rdmatrace::sink::tables::{examination, status}; }
    { use rdmatrace::sink::text::{Narrator, Style, plain}; }
    { use rdmatrace::source::{Closed, Feed, seen}; }
    { use rdmatrace::source::clock::{at, now}; }
    { use rdmatrace::source::forensics::{Errand, look}; }
    { use rdmatrace::source::hooks::{Accounts, HookArgs, Hooks, preview}; }
    { use rdmatrace::source::hooks::btf::{Btf}; }
    { use rdmatrace::source::host::{kernel_release, name, start}; }
    { use rdmatrace::source::kmsg::{follow, so_far}; }
    { use rdmatrace::source::logs::{read}; }
    { use rdmatrace::source::logs::kernel::{Fault, Faults, concerns_rdma}; }
    { use rdmatrace::source::logs::progress::{Progress}; }
    { use rdmatrace::source::logs::words::{device_named, ends_in_debugging, is_of_kernel_consumer,
        is_rdma, speaks_of_rdma, subject, surely_speaks_of_rdma, words}; }
    { use rdmatrace::source::nfs::{Queues, follow}; }
    { use rdmatrace::source::nfs::blocked::{BlockedTask, all}; }
    { use rdmatrace::source::nfs::mounts::{NetworkMount, Table, all, changes, of_process, parse,
        unescape}; }
    { use rdmatrace::source::nfs::stats::{MountStats, of_process, parse}; }
    { use rdmatrace::source::nfs::tasks::{Reader, Request, Server, Servers, client_of, parse}; }
    { use rdmatrace::source::nldev::{Connection, Handle, Holder, Lookup, QpDump, QueuePair,
        device_names}; }
    { use rdmatrace::source::nvme::{GONE, controllers, follow}; }
    { use rdmatrace::source::probe::{Confirmer, Error, devices, library_devices, peer, peers,
        resolve, route_source, serve}; }
    { use rdmatrace::source::process::{ids, of_thread, read, threads, waits_in, with_cgroup}; }
    { use rdmatrace::source::recording::{Inputs, Lines, nothing_found}; }
    { use rdmatrace::source::recording::bundle::{SIZE_LIMIT, unpack}; }
    { use rdmatrace::source::setup::{Captured, Content, Root, Tree, capture, read, serve,
        serve_capture, wishes}; }
    { use rdmatrace::source::setup::programs::{read}; }
    { use rdmatrace::source::survey::{DeviceFilter, Surveyor, serve, snapshot}; }
    { use rdmatrace::source::survey::process::{Reader, become_child, finish, gather, tell}; }
    { use rdmatrace::source::sysfs::{CLASS, DeviceFolder, Pace, PortCounters, PortWatch, devices,
        number, open, value}; }
};
