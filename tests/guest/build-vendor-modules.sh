# Builds RDMA modules as a vendor does: outside the kernel's tree, stripped, and with structures of their own.
# Arguments: a scratch folder, in which `vendor.deb` is left, and Debian's packages of the kernel's source and headers.
set -euo pipefail
declare -r root=$1
shift
for package in "$@"; do dpkg-deb --extract "$package" "$root"; done
declare -r source=$root/source
declare -r common=$(echo "$root"/usr/src/linux-headers-*-common) headers=$(echo "$root"/usr/src/linux-headers-*-amd64)
declare -r out=$root/package/usr/lib/modules/${headers##*/linux-headers-}/updates

mkdir -p "$source" "$out" "$root/package/DEBIAN"
tar -x -f "$root"/usr/src/linux-source-*.tar.xz -C "$source" --strip-components=1 --wildcards \
    '*/drivers/infiniband/'{core,sw/rxe} '*/drivers/nvme/'{host,target} '*/net/sunrpc'
cd "$source"
sed -i "s,/usr/src,$root/usr/src," "$headers/Makefile"
ln -s "$source/drivers" "$common/drivers"

# Changes a file with a Perl substitution, which must match.
edit() {
    declare -r file=$1 substitution=$2
    perl -0pi -e "$substitution or die 'no match in $file'" "$file"
}
declare -r verbs=$common/include/rdma/ib_verbs.h core=drivers/infiniband/core

# Members are added.
edit "$verbs" 's/(\nstruct ib_qp \{\n)/$1 u64 vendor_first[3];\n/'
edit "$verbs" 's/(\n\s+struct ib_device_ops\s+ops;)/$1 u64 vendor_ops[21];/'
edit "$verbs" 's/(\nstruct ib_cq \{.*?)(struct rdma_restrack_entry res;)/$1 u64 vendor_cq[5]; $2/s'
edit "$verbs" 's/(\nstruct ib_srq \{.*?)(struct rdma_restrack_entry res;)/$1 u64 vendor_srq[2]; $2/s'
edit "$verbs" 's/(\nstruct ib_qp_attr \{.*?xmit_slave;)/$1 u32 vendor_offload[2];/s'
edit "$common/include/rdma/restrack.h" 's/(struct task_struct\s+\*task;)/u64 vendor_owner; $1/'
edit "$common/include/rdma/rdma_cm.h" 's/(struct rdma_route\s+route;)/u64 vendor_id[3]; $1/'
edit net/sunrpc/xprtrdma/xprt_rdma.h 's/(struct rpcrdma_ep\s+\*rx_ep;)/u64 vendor_xprt[4]; $1/'
edit $core/cma_priv.h 's/(struct rdma_bind_list\s+\*bind_list;)/u64 vendor_private[7]; $1/'
# Members are moved: a QP's number and port change places, and an id's QP number goes to the front.
edit "$verbs" 's/(\nstruct ib_qp \{.*?)u32\s+qp_num;(.*?)u32\s+port;/$1 u32 port; $2 u32 qp_num;/s'
edit $core/cma_priv.h 's/(u64 vendor_private.*?)u32\s+qp_num;/u32 qp_num; $1/s'
# A function is inlined, and memory is pinned through one that the kernel does not have.
edit $core/verbs.c 's/static int _ib_modify_qp\(/static __always_inline int _ib_modify_qp(/'
for file in $core/umem.c drivers/infiniband/sw/rxe/rxe_mr.c "$common/include/rdma/ib_umem.h"; do
    edit "$file" 's/\bib_umem_get\b/ib_umem_get_peer/g'
done
echo 'MODULE_VERSION("1.0-lab");' >>$core/device.c

# A second rdma_cm has a member before an id's first, which no release has and the agent cannot learn.
mkdir odd
cp $core/cma* odd/
edit odd/cma_priv.h 's/(struct rdma_cm_id\s+id;)/u64 vendor_front[2]; $1/'
echo 'obj-m := rdma_cm.o
rdma_cm-y := cma.o cma_trace.o cma_configfs.o
ccflags-y := -I$(src) -I$(src)/../'$core >odd/Kbuild

echo 'obj-m := nvme-rdma.o
nvme-rdma-y := rdma.o' >drivers/nvme/host/Kbuild
echo 'obj-m := nvmet-rdma.o
nvmet-rdma-y := rdma.o' >drivers/nvme/target/Kbuild
echo "obj-m := $core/ drivers/infiniband/sw/rxe/ net/sunrpc/xprtrdma/ drivers/nvme/host/ drivers/nvme/target/" >Kbuild

build() {
    make -s -j "$(nproc)" -C "$headers" CC=gcc CONFIG_DEBUG_INFO= CONFIG_DEBUG_INFO_BTF_MODULES= \
        CONFIG_INFINIBAND_USER_MAD= "$@" modules
}
build M="$source"
find drivers net -name '*.ko' -exec cp {} "$out" \;
grep -v '/rdma_cm\b' Module.symvers >others.symvers
build M="$source/odd" KBUILD_EXTRA_SYMBOLS="$source/others.symvers"
cp odd/rdma_cm.ko "$out/rdma_cm.odd"
strip --strip-debug "$out"/*
printf '%s\n' 'Package: vendor' 'Version: 1' 'Architecture: amd64' 'Maintainer: none' 'Description: none' >"$root/package/DEBIAN/control"
dpkg-deb -Z none --build "$root/package" "$root/vendor.deb"
