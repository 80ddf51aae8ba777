"""The numbers of tracer/ring/vocabulary.hpp."""


class Kind:
    ALL_REDUCE = 1
    BROADCAST = 2
    REDUCE = 3
    ALL_GATHER = 4
    GATHER = 5
    SCATTER = 6
    REDUCE_SCATTER = 7
    ALL_TO_ALL = 8
    BARRIER = 9
    MONITORED_BARRIER = 10
    SEND = 11
    RECV = 12
    CREATE_GROUP = 13


class Backend:
    OTHER = 0
    GLOO = 1
    NCCL = 2


class Entry:
    IDENTITY = 1
    FRAME = 2
    STACK = 3
    GROUP = 4
    GROUP_END = 5
    EXCEPTION = 6
    LABEL = 7
    PARAMETER = 8
    REMARK = 9


class Outcome:
    UNKNOWN = 0
    COMPLETED = 1
    FAILED = 2


class OpFlag:
    GLOO = 1
    DETACHED = 2


class OpenFlag:
    IN_CALL = 1
    TRACKED = 8
    UNWATCHED = 16


class LabelFlag:
    BEGINS = 1
    DATA_RAN_OUT = 2


class SampleFlag:
    HAS_GRADIENT = 2
    ORPHAN = 8


DTYPES = ("float32", "float64", "float16", "bfloat16", "int8", "uint8", "int16", "int32", "int64", "bool")
ANY_PEER = -1
SAMPLED_VALUES = 64
USER_THREADS = 4
OPERATION_MISSED = 16
