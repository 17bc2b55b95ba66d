/* Controls: each breaks one promise on purpose, to show that its check can fail. */
#pragma once

extern enum sabotage {
    SABOTAGE_NONE,
    SABOTAGE_UNLOCKED,     /* the volume has no range lock */
    SABOTAGE_BLIND,        /* hang-ups cannot be probed for */
    SABOTAGE_FORGETFUL,    /* the disk acknowledges a write that it has not stored */
    SABOTAGE_MUTE,         /* the disk never finishes a command */
    SABOTAGE_ECHO,         /* a response is sent twice */
    SABOTAGE_SWALLOWED,    /* the disk's errors are reported as success */
    SABOTAGE_MISREPORTED,  /* or all as EIO */
    SABOTAGE_NO_FLUSH,     /* a flush does nothing */
    SABOTAGE_NO_FUA,       /* nor does FUA */
    SABOTAGE_HASTY,        /* a host takes a reset to be over without reading CSTS */
    SABOTAGE_NO_IOPS_CAP,  /* the target is not told of that cap */
    SABOTAGE_NO_BYTES_CAP, /* likewise */
    SABOTAGE_REFILLED,     /* each new controller brings a full budget */
    SABOTAGE_COUNT,
} sabotage;
