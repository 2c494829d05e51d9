# Builds the guest. 192.0.2.1 is the host's loopback. The guest has no gateway, so it can reach nothing else.
umask 022

# qemu is unpacked and not installed, so that it clashes with nothing on this machine.
mmdebstrap --mode=root --variant=extract --include=qemu-system-x86 bookworm qemu

packages=systemd,systemd-sysv,systemd-resolved,libnss-resolve,libnss-myhostname,udev,dbus,kmod,iproute2,procps,sudo
packages=$packages,linux-image-cloud-amd64,tiny-initramfs,curl,ca-certificates,dropbear-bin,busybox-static
packages=$packages,containerd,runc,containernetworking-plugins,iptables
mmdebstrap --mode=root --variant=apt --dpkgopt=force-unsafe-io --include=$packages bookworm root

put() {
    mkdir -p "$(dirname "root$1")"
    cat > "root$1"
}

put /etc/systemd/network/eth0.network << END
[Match]
Name=eth0
[Network]
Address=192.0.2.2/24
IPv6AcceptRA=no
LinkLocalAddressing=no
END
put /etc/systemd/system.conf.d/test.conf << END
[Manager]
DefaultEnvironment=AWS_EC2_METADATA_DISABLED=true
END
put /etc/systemd/system/dropbear.service << END
[Service]
ExecStart=/usr/sbin/dropbear -F -R -s
[Install]
WantedBy=multi-user.target
END
echo node | put /etc/hostname
echo '127.0.0.1 localhost node' | put /etc/hosts
ln -sf ../run/systemd/resolve/stub-resolv.conf root/etc/resolv.conf
ssh-keygen -q -t ed25519 -N '' -f ssh-key
put /root/.ssh/authorized_keys < ssh-key.pub
mkdir -p root/etc/dropbear
install -m 755 "$1" root/usr/local/bin/kubelet

chroot root systemctl enable systemd-networkd systemd-resolved dropbear
chroot root systemctl disable containerd
rm -f root/etc/systemd/system/timers.target.wants/*

# The kernel has NVMe and ext4 built in, so it needs no initrd.
cp root/boot/vmlinuz-* vmlinuz
cp root/bin/busybox busybox
mke2fs -q -t ext4 -d root disk.img 4G
rm -rf root
