# Leave a part out with, for example, `rpmbuild --without fuse`.
%bcond_without metrics
%bcond_without capture
%bcond_without efalnetfs
%bcond_without fuse
%bcond_without man

%if %{without efalnetfs}
%undefine with_fuse
%endif

# The build chooses its own link-time optimisation.
%global _lto_cflags %{nil}
# Meson's and systemd's macros are spelt out, so that Debian's rpm can build and test this file.
%global units %{_prefix}/lib/systemd/system
%define feature() -D%1=%{expand:%%{?with_%1:enabled}%%{!?with_%1:disabled}}

Name:           efalnetd
Version:        0.2.0
Release:        1%{?dist}
Summary:        LNet node in userspace, over AWS EFA, TCP and o2ib
# The project has not chosen a licence.
License:        LicenseRef-Not-Chosen
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  gcc
BuildRequires:  meson >= 0.61
BuildRequires:  python3-devel
BuildRequires:  jansson-devel
BuildRequires:  libev-devel
BuildRequires:  libnl3-devel
BuildRequires:  libyaml-devel
BuildRequires:  rdma-core-devel >= 37
BuildRequires:  systemd-devel
BuildRequires:  userspace-rcu-devel
%{?with_metrics:BuildRequires: libmicrohttpd-devel}
%{?with_capture:BuildRequires: libpcap-devel}
%{?with_efalnetfs:BuildRequires: isa-l-devel}
%{?with_fuse:BuildRequires: fuse3-devel}
%{?with_man:BuildRequires: scdoc}

Requires:       libefalnet%{?_isa} = %{version}-%{release}
Requires(post): systemd
Suggests:       bash-completion
Suggests:       iproute

%description
LNet is Lustre's network layer. efalnetd speaks the kernel's protocols on the
wire, and gives local programs LNet's PUT and GET through a Unix socket, with
no kernel module. It can also be an LNet router between its networks.

This package has the daemon, its systemd service, the tool efalnetctl and a
dissector for Wireshark.

%package -n libefalnet
Summary:        Client library of efalnetd, an LNet node in userspace

%description -n libefalnet
libefalnet lets a program send and receive LNet messages through efalnetd,
which may run on the host while the program runs in a container.

%package -n libefalnet-devel
Summary:        Development files for the client library of efalnetd
Requires:       libefalnet%{?_isa} = %{version}-%{release}

%description -n libefalnet-devel
The headers, the pkg-config file, the man page and the examples of libefalnet.

%package -n python3-efalnet
Summary:        Python module for the client library of efalnetd
BuildArch:      noarch
Requires:       libefalnet >= %{version}-%{release}

%description -n python3-efalnet
The module efalnet sends and receives LNet messages through efalnetd, with
blocking calls or with asyncio.

%if %{with efalnetfs}
%package -n efalnetfs
Summary:        Read-only Lustre client in userspace
Requires:       libefalnet%{?_isa} = %{version}-%{release}
Recommends:     efalnetd
%{?with_fuse:Recommends: fuse3}

%description -n efalnetfs
efalnetfs reads Lustre file systems through efalnetd, with no Lustre kernel
module.
%endif

%prep
%setup -q

%build
%set_build_flags
meson setup build --buildtype=debugoptimized --wrap-mode=nodownload \
    --prefix=%{_prefix} --libdir=%{_libdir} --libexecdir=%{_libexecdir} \
    --sbindir=%{_sbindir} --sysconfdir=%{_sysconfdir} \
    -Dpython.purelibdir=%{python3_sitelib} -Dtests=disabled \
    %{feature metrics} \
    %{feature capture} \
    %{feature efalnetfs} \
    %{feature fuse} \
    %{feature man}
ninja -C build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} meson install -C build --no-rebuild
%{?with_fuse:ln -sfr %{buildroot}%{_bindir}/efalnetfs %{buildroot}%{_sbindir}/mount.efalnetfs}
install -D -m 644 -t %{buildroot}%{_datadir}/doc/libefalnet-devel/examples examples/*.c examples/*.py

# The tests need root and network namespaces; scripts/test runs them.
%check
build/efalnetd/efalnetd --check --config conf/efalnetd.yaml

# LNet has no authentication, and the kernel's may hold port 988, so the operator starts it.
%post
systemd-sysusers efalnetd.conf || :
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now efalnetd.socket efalnetd.service || :
fi

# The user stays, so that its number is not given to another.
%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    [ "$1" = 0 ] || systemctl try-restart efalnetd.service || :
fi

%if %{with fuse}
%post -n efalnetfs
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%preun -n efalnetfs
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl stop 'efalnetfs@*.service' || :
    systemctl disable efalnetfs@.service || :
fi
%endif

%files
%dir %{_sysconfdir}/efalnetd
%config(noreplace) %{_sysconfdir}/efalnetd/efalnetd.yaml
%{_bindir}/efalnetd
%{_bindir}/efalnetctl
%{_libexecdir}/efalnetd/
%{_libdir}/wireshark/
%{units}/efalnetd*
%{_prefix}/lib/sysusers.d/efalnetd.conf
%{_datadir}/efalnetd/
%{_datadir}/bash-completion/
%doc %{_datadir}/doc/efalnetd/
%if %{with man}
%{_mandir}/man1/efalnetctl.1*
%{_mandir}/man5/efalnetd.yaml.5*
%{_mandir}/man8/efalnetd.8*
%endif

%files -n libefalnet
%{_libdir}/libefalnet.so.1*

%files -n libefalnet-devel
%{_includedir}/efalnet.h
%{_includedir}/efalnet/
%{_libdir}/libefalnet.so
%{_libdir}/pkgconfig/efalnet.pc
%doc %{_datadir}/doc/libefalnet-devel/
%{?with_man:%{_mandir}/man3/efalnet*.3*}

%files -n python3-efalnet
%{python3_sitelib}/efalnet/

%if %{with efalnetfs}
%files -n efalnetfs
%{_bindir}/efalnetfs
%{?with_man:%{_mandir}/man1/efalnetfs.1*}
%if %{with fuse}
%{_sbindir}/mount.efalnetfs
%{units}/efalnetfs@.service
%{?with_man:%{_mandir}/man8/mount.efalnetfs.8*}
%endif
%endif

%changelog
* Thu Dec 31 2026 efalnetd <efalnetd@efalnetd.invalid> - 0.2.0-1
- Add routing, o2ib and efalnetfs. Read CHANGELOG.md before you upgrade.

* Fri Dec 25 2026 efalnetd <efalnetd@efalnetd.invalid> - 0.1.0-1
- First release.
