//! The numbers of the fields that are written, a module for each message of `perfetto_trace.proto`.

macro_rules! messages {
    ($($message:ident { $($field:ident = $number:literal),* })*) => {
        $(pub mod $message { $(pub const $field: u32 = $number;)* })*
    };
}

messages! {
    trace { PACKET = 1 }
    packet {
        FTRACE_EVENTS = 1, PROCESS_TREE = 2, CLOCK_SNAPSHOT = 6, TIMESTAMP = 8, SEQUENCE_ID = 10,
        TRACK_EVENT = 11, INTERNED_DATA = 12, SEQUENCE_FLAGS = 13, TRACK_DESCRIPTOR = 60
    }
    clock_snapshot { CLOCKS = 1 }
    clock { ID = 1, TIMESTAMP = 2 }
    process_tree { PROCESSES = 1, THREADS = 2 }
    process { PID = 1, CMDLINE = 3 }
    thread { TID = 1, NAME = 2, TGID = 3 }

    bundle { CPU = 1, EVENT = 2, LOST_EVENTS = 3, GENERIC_DESCRIPTORS = 11 }
    generic_descriptor { FIELD_ID = 1, DESCRIPTOR = 2 }
    descriptor { NAME = 1, FIELD = 2 }
    field_descriptor { NAME = 1, NUMBER = 3, TYPE = 5 }
    ftrace_event {
        TIMESTAMP = 1, PID = 2, SCHED_SWITCH = 4, SCHED_WAKING = 20,
        SOFTIRQ_ENTRY = 24, SOFTIRQ_EXIT = 25, IRQ_HANDLER_ENTRY = 36, IRQ_HANDLER_EXIT = 37,
        SCHED_PROCESS_FREE = 240, FIRST_GENERIC = 65536
    }
    // `sched_waking` and `sched_process_free` begin as the outgoing half of a switch does.
    sched {
        COMM = 1, PID = 2, PRIO = 3, PREV_STATE = 4, NEXT_COMM = 5, NEXT_PID = 6, NEXT_PRIO = 7,
        TARGET_CPU = 5
    }
    irq { NUMBER = 1, NAME = 2, RET = 2 }

    track_descriptor { UUID = 1, NAME = 2, THREAD = 4, PARENT_UUID = 5 }
    thread_descriptor { PID = 1, TID = 2 }
    track_event {
        ANNOTATIONS = 4, TYPE = 9, NAME_IID = 10, TRACK_UUID = 11, NAME = 23,
        FLOW_IDS = 47, TERMINATING_FLOW_IDS = 48
    }
    annotation {
        NAME_IID = 1, BOOL = 2, UINT = 3, INT = 4, DOUBLE = 5, STRING = 6, POINTER = 7, NAME = 10,
        DICT_ENTRIES = 11, ARRAY_VALUES = 12, STRING_IID = 17
    }
    interned_data { EVENT_NAMES = 2, ANNOTATION_NAMES = 3, STRINGS = 29 }
    interned { IID = 1, TEXT = 2 }
}
