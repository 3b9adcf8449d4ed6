"""Cards as cuDNN describes them, which is enough for it to plan for them. The figures are not from data sheets."""

import json

GIB, MIB = 1 << 30, 1 << 20
CARDS = "T4", "A100", "H100", "4090", "5090"
BY_CARD = {
    "deviceVer": (750, 800, 900, 890, 1200),
    "multiProcessorCount": (40, 108, 132, 128, 170),
    "maxSharedMemoryPerBlockOptin": (65536, 166912, 232448, 101376, 101376),
    "reservedSharedMemoryPerBlock": (0, 1024, 1024, 1024, 1024),
    "maxCtasPerSM": (16, 32, 32, 24, 24),
    "maxThreadsPerSM": (1024, 2048, 2048, 1536, 1536),
    "totalGlobalMem": (15 * GIB, 39 * GIB, 79 * GIB, 23 * GIB, 31 * GIB),
    "l2CacheSize": (4 * MIB, 40 * MIB, 50 * MIB, 72 * MIB, 96 * MIB),
    "smClockRateKHz": (1590000, 1410000, 1980000, 2520000, 2407000),
    "memClockRateKHz": (5001000, 1215000, 2619000, 10501000, 14001000),
    "deviceName": CARDS,
}
FOR_ALL = {
    "warpSize": 32,
    "maxSharedMemoryPerBlock": 49152,
    "maxRegistersPerSM": 65536,
    "regsPerBlock": 65536,
    "maxThreadsPerBlock": 1024,
    "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2147483647, 65535, 65535],
    "supportCoopLaunch": 1,
    "pciDeviceId": 0,
    "isTccDriver": 0,
    "cudaDeviceId": 0,
    "driverVer": 13000,
}


def description(card: str) -> str:
    return json.dumps(FOR_ALL | {key: values[CARDS.index(card)] for key, values in BY_CARD.items()})
