# Makes the root disk of an aarch64 guest. Its packages are only unpacked, since their scripts cannot run here.
# Arguments: the output folder, with the unpacked packages in `tree`.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
declare -r out=$1
declare -r tree=$out/tree
mkdir -p "$tree"/{share,opt/lab,usr/lib/modules}
# The files belong to whoever unpacked them, and `mount` must not run as that user.
chmod -R u-s "$tree"
cp "$tree/usr/bin/busybox" "$out/busybox"
mke2fs -q -t ext4 -O ^has_journal -d "$tree" "$out/root.img" 1G
rm -rf "$tree"
