/* Loads a sched_ext scheduler named "bare" until it is killed. It has no callbacks, so it needs no
 * BPF compiler, and the kernel's defaults run every thread from one queue. */
#include <linux/bpf.h>
#include <linux/btf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* BPF_F_LINK and BPF_STRUCT_OPS, which older headers lack. */
enum { MAP_HAS_LINK = 1 << 13, ATTACH_STRUCT_OPS = 44 };

static union {
    struct btf_header header;
    char bytes[32 << 20];
} btf;

static void need(int ok, const char *what) {
    if (ok) return;
    perror(what);
    exit(1);
}

static int bpf(int command, union bpf_attr *attr, const char *what) {
    int result = syscall(SYS_bpf, command, attr, sizeof *attr);
    need(result >= 0, what);
    return result;
}

static int is_named(__u32 offset, const char *name) {
    return !strcmp(btf.bytes + btf.header.hdr_len + btf.header.str_off + offset, name);
}

static struct btf_type *find_struct(const char *name, __u32 *id) {
    /* The bytes that follow a type of each kind: once, and for each of its items. */
    static const char once[32] = {[BTF_KIND_INT] = 4, [BTF_KIND_ARRAY] = 12, [BTF_KIND_VAR] = 4, [BTF_KIND_DECL_TAG] = 4};
    static const char each[32] = {[BTF_KIND_STRUCT] = 12, [BTF_KIND_UNION] = 12, [BTF_KIND_ENUM] = 8,
        [BTF_KIND_FUNC_PROTO] = 8, [BTF_KIND_DATASEC] = 12, [BTF_KIND_ENUM64] = 12};
    char *at = btf.bytes + btf.header.hdr_len + btf.header.type_off, *end = at + btf.header.type_len;
    for (*id = 1;; ++*id) {
        need(at < end, name);
        struct btf_type *type = (void *)at;
        int kind = BTF_INFO_KIND(type->info);
        if (kind == BTF_KIND_STRUCT && is_named(type->name_off, name)) return type;
        at += sizeof *type + once[kind] + each[kind] * BTF_INFO_VLEN(type->info);
    }
}

static size_t offset_of(struct btf_type *type, const char *name) {
    struct btf_member *member = (void *)(type + 1), *end = member + BTF_INFO_VLEN(type->info);
    while (member < end && !is_named(member->name_off, name)) member++;
    need(member < end, name);
    return BTF_MEMBER_BIT_OFFSET(member->offset) / 8;
}

/* The map must have BTF of its own, though it uses none of it. This has one type, `void *`. */
static int load_own_btf(void) {
    struct {
        struct btf_header header;
        struct btf_type pointer;
        char names[4];
    } own = {
        {.magic = BTF_MAGIC, .version = BTF_VERSION, .hdr_len = sizeof own.header,
         .type_len = sizeof own.pointer, .str_off = sizeof own.pointer, .str_len = sizeof own.names},
        {.info = BTF_KIND_PTR << 24},
        "",
    };
    static union bpf_attr load;
    load.btf = (size_t)&own, load.btf_size = sizeof own;
    return bpf(BPF_BTF_LOAD, &load, "loading BTF");
}

int main(void) {
    FILE *file = fopen("/sys/kernel/btf/vmlinux", "r");
    need(file && fread(&btf, 1, sizeof btf, file) && feof(file), "the kernel's BTF");
    __u32 id, key = 0;
    struct btf_type *ops = find_struct("sched_ext_ops", &id);
    struct btf_type *wrapper = find_struct("bpf_struct_ops_sched_ext_ops", &id);
    char *value = calloc(1, wrapper->size);
    strcpy(value + offset_of(wrapper, "data") + offset_of(ops, "name"), "bare");

    /* Static, since the kernel wants every unused byte to be zero. */
    static union bpf_attr map, update, link;
    map.map_type = BPF_MAP_TYPE_STRUCT_OPS, map.map_flags = MAP_HAS_LINK, map.max_entries = 1;
    map.key_size = sizeof key, map.value_size = wrapper->size;
    map.btf_fd = load_own_btf(), map.btf_vmlinux_value_type_id = id;
    update.map_fd = bpf(BPF_MAP_CREATE, &map, "making the map");
    update.key = (size_t)&key, update.value = (size_t)value;
    bpf(BPF_MAP_UPDATE_ELEM, &update, "filling the map");
    link.link_create.prog_fd = update.map_fd, link.link_create.attach_type = ATTACH_STRUCT_OPS;
    bpf(BPF_LINK_CREATE, &link, "starting the scheduler");
    fputs("loaded\n", stderr);
    pause();
}
