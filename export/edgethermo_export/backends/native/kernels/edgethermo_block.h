/* What a block of parameters starts with. Its numbers are little-endian. */

#define ET_MAGIC 0x42505445u /* "ETPB" */

typedef struct {
    uint32_t magic;
    uint32_t checksum; /* of all that follows it */
    uint32_t version, size, structure[2], memory;
    char model_id[20];
} et_head;

/* zlib's CRC-32, bit by bit to spare a table. */
ET_INLINE uint32_t et_checksum(const uint8_t *bytes, size_t count)
{
    uint32_t sum = 0xffffffffu;
    ET_ROLLED
    for (size_t i = 0; i < count; i++) {
        sum ^= bytes[i];
        ET_FOR(bit, 8) sum = sum >> 1 ^ (sum & 1u) * 0xedb88320u;
    }
    return ~sum;
}
